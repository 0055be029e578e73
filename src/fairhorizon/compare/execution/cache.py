"""What a run takes over from earlier ones. A miss costs time, and a false hit costs the truth.

Data is known by its digest. So where the method, problem, plant and estimator are all data, an
episode serves every later run on the same machine and release.

Code can read a file or a variable that no digest shows. So where any of them is code, an episode is
*provisional*: it serves only to finish an interrupted run, and only once `Replays` vouches for it.
"""

import io
import uuid
from typing import Any, NamedTuple

from fairhorizon.compare.execution.disturbance import Disturbance
from fairhorizon.compare.execution.jobs import Candidate, Job, JobResult
from fairhorizon.compare.execution.reruns import disturbed
from fairhorizon.compare.sending.snapshot import Snapshot
from fairhorizon.compare.storage import packing
from fairhorizon.compare.storage.journal import PROVISIONAL, Journal
from fairhorizon.hashing import digest


class Stored(NamedTuple):
    """A result from the journal, and the name of the run that noted it."""

    result: JobResult
    run: str


class EpisodeCache:
    """Finished episodes and chosen settings, in a journal.

    Args:
        shared: the snapshot of the problem, plant and estimator.
    """

    def __init__(self, journal: Journal, shared: Snapshot, machine: dict[str, str]) -> None:
        self._journal, self._shared = journal, shared
        self._scope = digest(shared.digest, machine)
        self._run = uuid.uuid4().hex

    def is_data(self, candidate: Candidate) -> bool:
        """Whether its episodes depend on nothing that their keys leave out."""
        return self._shared.is_data and candidate.snapshot.is_data

    def fetch(self, job: Job) -> Stored | None:
        """A job's result, unless it has none, or the machine disturbed its timing."""
        key = self._key(job.candidate, job.scenario)
        facts = self._journal.recall(key)
        if facts is None:
            return None
        try:
            (episode,) = packing.read_episodes(io.BytesIO(self._journal.attachment(key)))
            run, disturbance = facts.pop("run"), Disturbance(*facts.pop("disturbance"))
            result = JobResult(episode, disturbance=disturbance, **facts)
        except (*packing.DAMAGE, TypeError):  # A damaged record is a miss.
            return None
        return None if disturbed(job, result) else Stored(result, run)

    def store(self, job: Job, result: JobResult) -> None:
        """Keep a result. A fault is not kept: its cause may lie outside the method."""
        if self._journal.path is None or result.episode is None:
            return
        if job.scenario.deadline is not None and not self.is_data(job.candidate):
            return  # It depends on the clock, so no replay could vouch for it.
        file = io.BytesIO()
        packing.write_episodes(file, [result.episode])
        facts = {name: value for name, value in vars(result).items() if name != "episode"}
        facts["run"] = self._run
        self._journal.note(self._key(job.candidate, job.scenario), facts, file.getvalue())

    def fetch_choice(self, origin: Candidate, question: object) -> Any:
        """What `store_choice` kept, or None."""
        return self._journal.recall(self._key(origin, question))

    def store_choice(self, origin: Candidate, question: object, choice: object) -> None:
        """Keep what was chosen for data. For code it is chosen again, from replayed episodes."""
        if self.is_data(origin):
            self._journal.note(self._key(origin, question), choice)

    def _key(self, candidate: Candidate, subject: object) -> str:
        key = digest(self._scope, candidate.key, subject)
        return key if self.is_data(candidate) else PROVISIONAL + key
