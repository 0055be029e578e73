"""Saving files: all or none, with an error that names the folder."""

import errno
import re
from pathlib import Path

import pytest

from fairhorizon import files


def held(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def save(folder, names, error=None):
    with files.saving(folder, last="c") as scratch:
        for name in names:
            (scratch / name).write_text("new")
        if error:
            raise error


def test_files_replace_their_namesakes_and_leave_the_rest(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("old")
    save(tmp_path, "bc")
    assert held(tmp_path) == {"a": "old", "b": "new", "c": "new"}


def test_a_full_disk_names_the_folder_once_and_leaves_no_trace(tmp_path):
    folder = tmp_path / "new" / "deep"
    message = f"cannot write to {folder} (No space): all that it held is still there"
    with pytest.raises(OSError, match=f"^{re.escape(message)}$"), files.saving(folder) as scratch:
        save(scratch, "a", OSError(errno.ENOSPC, "No space"))
    assert held(tmp_path) == {}


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failure_at_the_last_file_takes_back_the_others(tmp_path, monkeypatch, error):
    (tmp_path / "a").write_text("old")
    replace, seen = Path.replace, {}

    def failing(source, target):
        if target.name == "c":
            seen.update({name: (tmp_path / name).read_text() for name in "ad"})
            raise error
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(type(error)):
        save(tmp_path, "acd")
    assert seen == {"a": "new", "d": "new"}
    assert held(tmp_path) == {"a": "old"}
