"""Every finished piece of a study, on disk at once and found again by its content."""

import io
import json
import sqlite3
from pathlib import Path
from typing import Any

from fairhorizon.compare.execution.jobs import Outcome
from fairhorizon.compare.results import packing

APPLICATION_ID = 0x66687A6E
"""Marks an SQLite file as a journal."""


class Journal:
    """Records by key, in an SQLite file or, without a path, in memory. None is ever deleted."""

    def __init__(self, path: Path | None) -> None:
        self._lasting = path is not None
        self._database = sqlite3.connect(path or ":memory:", isolation_level=None, timeout=0)
        try:
            self._open(path)
        except BaseException:
            self.close()
            raise

    def _open(self, path: Path | None) -> None:
        execute = self._database.execute
        try:
            # The lock keeps a second study out, and lets WAL work on network file systems.
            execute("PRAGMA locking_mode = EXCLUSIVE")
            (owner,), (pages,) = (
                execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "page_count")
            )
            if pages and owner != APPLICATION_ID:
                raise sqlite3.DatabaseError("another program made it")
            if not pages:
                execute(f"PRAGMA application_id = {APPLICATION_ID}")
            execute("PRAGMA journal_mode = WAL")
            execute("PRAGMA synchronous = NORMAL")
            execute(
                "CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, facts TEXT, episode)"
            )
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                raise ValueError(
                    f"another study is writing to {path}: wait for it, or choose another folder"
                ) from None
            raise ValueError(
                f"{path} cannot serve as a journal ({error}): move it, or choose another folder"
            ) from None

    def close(self) -> None:
        self._database.close()

    def recall(self, key: str) -> Any:
        """The facts that were noted under `key`, or None."""
        row = self._row(key)
        return row and json.loads(row[0])

    def note(self, key: str, facts: object, episode: bytes | None = None) -> None:
        """Keep `facts`, which JSON must be able to hold."""
        row = key, json.dumps(facts), episode
        self._database.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", row)

    def outcome(self, key: str, timeout: float) -> Outcome | None:
        """A job's outcome, unless it has not run, or was killed with less time than it has now."""
        if (row := self._row(key)) is None:
            return None
        facts = json.loads(row[0])
        if facts.pop("timeout") < timeout and facts["fault"] == "hung":
            return None
        return Outcome(row[1] and packing.read_episodes(io.BytesIO(row[1]))[0], **facts)

    def record(self, key: str, timeout: float, outcome: Outcome) -> None:
        """Keep an outcome. Errors are not kept: their cause may be mended outside the method."""
        if not self._lasting or outcome.fault not in ("", "hung", "crashed"):
            return
        file = io.BytesIO()
        if outcome.episode:
            packing.write_episodes(file, [outcome.episode])
        facts = {name: value for name, value in vars(outcome).items() if name != "episode"}
        self.note(key, {**facts, "timeout": timeout}, file.getvalue() or None)

    def _row(self, key: str) -> Any:
        query = "SELECT facts, episode FROM records WHERE key = ?"
        return self._database.execute(query, (key,)).fetchone()
