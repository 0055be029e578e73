"""Which disturbed episodes are run again. On a machine that stays busy, that must not be all."""

from fairhorizon.compare.execution.jobs import Job, JobResult

DISTURBED = 0.1
"""An episode is disturbed if the machine took this share of its time: less than calibration may
miss by, and more than a study's own bookkeeping takes."""

ATTEMPTS = 3

# Reruns that are disturbed as well may waste this many seconds, and this share of all the time.
_WASTE_SECONDS, _WASTE_SHARE = 2.0, 0.1
# A shorter episode may well fit between two turns of another program, and costs next to nothing.
_BRIEF_SECONDS = 0.02


def disturbed(job: Job, result: JobResult) -> bool:
    """Whether the machine took enough of an episode's time for it to be worth running again."""
    found = result.disturbance
    return found.paused or (found.share > DISTURBED and found.seconds > job.negligible)


class Reruns:
    """Runs a disturbed episode up to `ATTEMPTS` times, and keeps the least disturbed attempt.

    The choice never looks at the return, so it favours no method.
    """

    def __init__(self) -> None:
        self._attempts: dict[str, list[JobResult]] = {}
        self._spent = self._wasted = 0.0

    def settle(self, job: Job, result: JobResult) -> JobResult | None:
        """The result to keep for `job`, now that it has given `result`; None to run it again."""
        attempts, found = [*self._attempts.pop(job.key, []), result], result.disturbance
        self._spent += found.elapsed
        if disturbed(job, result):
            if len(attempts) > 1 and not found.paused:
                self._wasted += found.elapsed
            hopeful = self._wasted <= _WASTE_SECONDS + _WASTE_SHARE * self._spent
            brief = found.elapsed < _BRIEF_SECONDS
            if len(attempts) < ATTEMPTS and (hopeful or brief or found.paused):
                self._attempts[job.key] = attempts
                return None
        return min(attempts, key=lambda a: (a.disturbance.paused, a.disturbance.share))
