"""The check that code still does what it did before a run was interrupted.

A replay shows only what its own episode meets. So each setting of a method has one of its own for
each length of episode, and for each earlier run, since a file may have changed between two runs.
One that differs condemns every provisional episode, since its cause may touch the others unseen.
"""

from typing import TypeAlias

import numpy as np

from fairhorizon.compare.execution.cache import Stored
from fairhorizon.compare.execution.jobs import Job, JobResult

_Group: TypeAlias = tuple[str, int, str]
_Held: TypeAlias = tuple[Job, JobResult]


class ReplayDiffers(Exception):
    """An episode has not come out as it did in an earlier run."""


class Replays:
    """Holds provisional results back, until one of their group has been run again."""

    def __init__(self) -> None:
        self._vouched: set[_Group] = set()
        self._held: dict[_Group, dict[str, _Held]] = {}
        self._replaying: dict[str, _Group] = {}

    def admit(self, job: Job, stored: Stored) -> bool:
        """Whether `stored` can be used at once. If not, it is held."""
        group = job.candidate.key, job.scenario.steps, stored.run
        if group in self._vouched:
            return True
        self._held.setdefault(group, {})[job.key] = job, stored.result
        return False

    def start(self) -> list[Job]:
        """The jobs to run now: one for each group that has no replay yet."""
        jobs = []
        for group, held in self._held.items():
            if group not in self._replaying.values():
                job, _ = max(held.values(), key=_variety)
                self._replaying[job.key] = group
                jobs.append(job)
        return jobs

    def release(self, job: Job, result: JobResult) -> list[_Held]:
        """The stored results that `result` vouches for; none unless `job` was a replay."""
        group = self._replaying.pop(job.key, None)
        if group is None:
            return []
        held = self._held.pop(group)
        if not _same(result, held[job.key][1]):
            raise ReplayDiffers
        self._vouched.add(group)
        return list(held.values())


def _variety(held: _Held) -> int:
    """How many different inputs an episode has. One that stays at a bound would show little."""
    episode = held[1].episode
    return len(np.unique(episode.inputs, axis=0)) if episode else 0


def _same(one: JobResult, other: JobResult) -> bool:
    """Whether two episodes are equal in every number but their times."""
    if one.episode is None or other.episode is None:
        return False
    try:
        np.testing.assert_equal(
            vars(one.episode) | {"seconds": None}, vars(other.episode) | {"seconds": None}
        )
    except AssertionError:
        return False
    return True
