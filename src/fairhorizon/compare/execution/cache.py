"""Episodes from earlier runs, for the methods that can be shown not to have changed.

A miss costs time, and a false hit costs the truth. So a method is the same as in an earlier run
only if all of these are:

- the problem, the plant and the machine;
- its `Snapshot`: its settings, and the user's code and values that it reaches;
- the snapshot of the estimator and the simulator;
- if either has code from outside this package, the installed libraries, and every file of the
  user's that a worker read on its behalf.

Within one run, equal hashes never merge two methods: each is numbered among those with its hash.
"""

import io
from collections import Counter
from typing import TypedDict

from fairhorizon.compare.execution import origins, snapshot
from fairhorizon.compare.execution.disturbance import Disturbance
from fairhorizon.compare.execution.jobs import Job, JobResult
from fairhorizon.compare.storage import packing
from fairhorizon.compare.storage.journal import Journal
from fairhorizon.controller import Method


class _Dependencies(TypedDict):
    """The files that a method has read, and how often they have been found changed."""

    files: dict[str, str]
    generation: int


class EpisodeCache:
    """Results of jobs, in a journal.

    Args:
        scope: a hash of the problem, plant and machine.
        shared: the objects that take part in every method's episodes.
    """

    def __init__(self, journal: Journal, scope: str, shared: tuple[object, ...] = ()) -> None:
        self.shared = snapshot.take(shared)
        self._journal, self._scope = journal, origins.digest(scope, self.shared.digest)
        self._seen: Counter[str] = Counter()
        self._dependencies: dict[str, tuple[str, _Dependencies]] = {}

    def identify(self, method: Method) -> str:
        """A name for one more method of this run: the one that it had before, if it is the same."""
        taken = snapshot.take(method)
        libraries = (taken.foreign or self.shared.foreign) and origins.libraries_digest()
        self._seen[taken.digest] += 1
        key = origins.digest(self._scope, libraries, taken.digest, self._seen[taken.digest])
        known: _Dependencies = self._journal.recall(key) or _Dependencies(files={}, generation=0)
        unsent = taken.unsent or self.shared.unsent
        if unsent or any(origins.file_digest(p) != d for p, d in known["files"].items()):
            known = {"files": {}, "generation": known["generation"] + 1}
            self._journal.note(key, known)
        identity = origins.digest(key, known["generation"])
        self._dependencies[identity] = key, known
        return identity

    def fetch(self, job: Job) -> JobResult | None:
        """A job's result, unless it has not run, or was killed with less time than it has now."""
        if (facts := self._journal.recall(job.key)) is None:
            return None
        try:
            if facts.pop("timeout") < job.timeout and facts["fault"] == "hung":
                return None
            packed = self._journal.attachment(job.key)
            episode = packing.read_episodes(io.BytesIO(packed))[0] if packed else None
            return JobResult(episode, disturbance=Disturbance(*facts.pop("disturbance")), **facts)
        except (*packing.DAMAGE, TypeError):  # A damaged record is a miss.
            return None

    def store(self, job: Job, result: JobResult) -> None:
        """Keep a result. Errors are not kept: their cause may be mended outside the method."""
        if self._journal.path is None:
            return
        key, known = self._dependencies[job.candidate.identity]
        if not result.files.items() <= known["files"].items():
            # A file that changes during a run matches neither of its hashes afterwards.
            files = known["files"]
            files |= {p: d if files.get(p, d) == d else "changed" for p, d in result.files.items()}
            self._journal.note(key, known)
        if result.fault not in ("", "hung", "crashed"):
            return
        file = io.BytesIO()
        if result.episode:
            packing.write_episodes(file, [result.episode])
        facts = {k: v for k, v in vars(result).items() if k not in ("episode", "files")}
        self._journal.note(job.key, {**facts, "timeout": job.timeout}, file.getvalue() or None)
