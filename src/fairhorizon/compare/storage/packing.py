"""Episodes as plain arrays, a column for each field, in files that hold no pickles."""

import zipfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from fairhorizon.loop.episode import Episode

DAMAGE = ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile
"""What `read_episodes` raises for a damaged file."""

_PER_STATE = ("states", "plant_states")
_PER_STEP = ("inputs", "rewards", "seconds", "statuses", "violations", "model_calls", "excesses")
_PER_EPISODE = (
    *("discounted_return", "undiscounted_return", "violation", "total_violation"),
    *("terminated", "diverged", "failed"),
)


def write_episodes(file: IO[bytes], episodes: Sequence[Episode]) -> None:
    """Write `episodes` end to end, in NumPy's .npz format."""
    arrays: dict[str, Any] = {"steps": np.array([len(e.rewards) for e in episodes], dtype=int)}
    for name in (*_PER_STATE, *_PER_STEP):
        arrays[name] = np.concatenate([getattr(episode, name) for episode in episodes] or [[]])
    arrays["statuses"] = arrays["statuses"].astype(np.bytes_)
    for name in _PER_EPISODE:
        arrays[name] = np.array([getattr(episode, name) for episode in episodes])
    np.savez(file, **arrays)


def read_episodes(file: IO[bytes]) -> list[Episode]:
    """The episodes that `write_episodes` wrote, in this release or an earlier one."""
    with np.load(file) as stored:
        arrays = dict(stored)
    arrays["statuses"] = arrays["statuses"].astype(np.str_)
    steps = arrays["steps"]
    if "excesses" not in arrays:
        # Release 0.1 kept neither constraints' names nor their sizes, and had no `failed`.
        arrays["excesses"] = np.empty((steps.sum(), 0))
        owners = np.repeat(np.arange(len(steps)), steps)
        arrays["total_violation"] = np.bincount(owners, arrays["violations"], len(steps))
        arrays["failed"] = np.zeros(len(steps), dtype=bool)
    columns: dict[str, list[Any]] = {name: arrays[name].tolist() for name in _PER_EPISODE}
    for names, rows in ((_PER_STATE, steps + 1), (_PER_STEP, steps)):
        columns |= {name: np.split(arrays[name], np.cumsum(rows)[:-1]) for name in names}
    return [Episode(**{name: c[i] for name, c in columns.items()}) for i in range(len(steps))]
