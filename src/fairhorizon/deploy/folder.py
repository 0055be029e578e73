"""Write all of an export's files or none, and never over a file of the user's.

Each file's first line has a checksum of the rest. Only a file that still matches it is replaced.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from fairhorizon import files
from fairhorizon.hashing import checksum


def require_free(folder: Path, names: Iterable[str]) -> None:
    """Raise unless each of these files is absent, or is as an earlier export left it."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file: give a folder to export to")
    for name in names:
        path = folder / name
        if path.is_symlink() or (path.exists() and not _untouched(path)):
            raise FileExistsError(
                f"{path} is your own file, or you have edited it, so nothing was written: "
                "move it, or export to another folder"
            )


def write(folder: Path, texts: Mapping[str, str]) -> None:
    """Write a file for each name. If that fails or is interrupted, the folder is as it was."""
    require_free(folder, texts)
    with files.saving(folder) as scratch:
        for name, text in texts.items():
            (scratch / name).write_text(_stamped(name, text), encoding="utf-8", newline="\n")


def _stamped(name: str, text: str) -> str:
    mark = checksum(text.encode())[:16]
    note = f"Written by fairhorizon ({mark}), which replaces it only if it is unedited."
    return f"/* {note} */\n{text}" if name.endswith((".c", ".h")) else f"# {note}\n{text}"


def _untouched(path: Path) -> bool:
    if not path.is_file():
        return False
    text = path.read_text(encoding="utf-8", errors="replace")  # Line ends do not count.
    return text == _stamped(path.name, text.partition("\n")[2])
