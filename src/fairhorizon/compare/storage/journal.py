"""Every finished piece of a study, on disk at once and found again by its key."""

import json
import sqlite3
from pathlib import Path
from typing import Any

APPLICATION_ID = 0x66687A6E
"""Marks an SQLite file as a journal."""

PROVISIONAL = "provisional "
"""How the key of a record begins that serves only to finish an interrupted run."""

_UNWRITABLE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")


class Journal:
    """Records by key, in an SQLite file or, without a path, in memory."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        try:
            self._database = sqlite3.connect(path or ":memory:", isolation_level=None, timeout=0)
        except sqlite3.Error as error:
            raise self._explained(error) from None
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()

    def recall(self, key: str) -> Any:
        """The facts that were noted under `key`, or None."""
        row = self._execute("SELECT facts FROM records WHERE key = ?", key)
        try:
            return row and json.loads(row[0])
        except (ValueError, TypeError) as error:
            raise self._explained(error) from None

    def attachment(self, key: str) -> bytes:
        """The bytes that were noted with those facts."""
        return self._execute("SELECT episode FROM records WHERE key = ?", key)[0] or b""

    def note(self, key: str, facts: object, attachment: bytes | None = None) -> None:
        """Keep `facts`, which JSON must be able to hold."""
        row = key, json.dumps(facts), attachment
        self._execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", *row)

    def forget_provisional(self) -> None:
        """Delete the records that are `PROVISIONAL`."""
        self._execute("DELETE FROM records WHERE key GLOB ?", f"{PROVISIONAL}*")

    def _prepare(self) -> None:
        # The lock keeps a second study out, and lets WAL work on network file systems.
        self._execute("PRAGMA locking_mode = EXCLUSIVE")
        if not self._execute("PRAGMA page_count")[0]:
            self._execute(f"PRAGMA application_id = {APPLICATION_ID}")
        elif self._execute("PRAGMA application_id")[0] != APPLICATION_ID:
            raise ValueError(f"another program made {self.path}: move it, or choose another folder")
        self._execute("PRAGMA journal_mode = WAL")
        self._execute("PRAGMA synchronous = NORMAL")
        self._execute(
            "CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, facts TEXT, episode)"
        )

    def _execute(self, statement: str, *values: object) -> Any:
        try:
            return self._database.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> Exception:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith("SQLITE_BUSY"):
            return ValueError(
                f"another study is writing to {self.path}: wait for it, or choose another folder"
            )
        if code.startswith(_UNWRITABLE):
            return OSError(
                f"cannot write to {self.path} ({error}): the disk is full, or the folder is "
                "read-only. Finished episodes are kept, so mend that and run again to resume"
            )
        return ValueError(
            f"{self.path} is damaged, or is not a journal ({error}): move it, or choose another "
            "folder. Results beside it still load, and a study without it runs from the beginning"
        )
