"""The one way to save files: all of them or none, and with an error that names the folder.

They are made in a scratch folder and then renamed into place. So no reader sees one cut short, and
neither a full disk nor a kill damages the one that it was to replace.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SCRATCH = ".writing-"
"""How the name of a scratch folder begins. Only a process that was killed leaves one behind."""


@contextmanager
def saving(folder: Path, last: str = "") -> Iterator[Path]:
    """A scratch folder, whose files move into `folder` if the block ends without an error.

    Otherwise `folder` is left as it was, or absent if it was absent.

    Args:
        last: the name of the file to move last, so that where it is present the rest are too.
    """
    with writing_to(folder), ExitStack() as undo:
        for parent in (*reversed(folder.parents), folder):
            if not parent.exists():
                parent.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, parent)
        with tempfile.TemporaryDirectory(dir=folder, prefix=SCRATCH) as scratch:
            yield Path(scratch)
            _move_all(Path(scratch), folder, last)
        undo.pop_all()


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Name `folder` in an `OSError`. A full disk's has no path, and others the scratch folder's."""
    try:
        yield
    except OSError as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error  # when nested
        raise type(error)(
            f"cannot write to {folder} ({cause.strerror or cause}): all that it held is still there"
        ) from cause


def _move_all(scratch: Path, folder: Path, last: str) -> None:
    names = sorted((file.name for file in scratch.iterdir()), key=lambda name: name == last)
    backups = Path(tempfile.mkdtemp(dir=scratch))
    with ExitStack() as undo:
        for name in names:
            target = folder / name
            if target.exists():
                shutil.copy2(target, backups / name)
                undo.callback((backups / name).replace, target)
            else:
                undo.callback(target.unlink, missing_ok=True)
            (scratch / name).replace(target)
        undo.pop_all()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
