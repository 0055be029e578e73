"""Episodes as plain arrays, a column for each field, in files that hold no pickles."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from fairhorizon.loop.episode import Episode

_PER_STATE = ("states", "plant_states")
_PER_STEP = ("inputs", "rewards", "seconds", "statuses", "violations", "model_calls")
_PER_EPISODE = ("discounted_return", "undiscounted_return", "violation", "terminated", "diverged")


def write_episodes(file: Path | IO[bytes], episodes: Sequence[Episode]) -> None:
    """Write `episodes` end to end, in NumPy's .npz format."""
    arrays: dict[str, Any] = {"steps": np.array([len(e.rewards) for e in episodes], dtype=int)}
    for name in (*_PER_STATE, *_PER_STEP):
        arrays[name] = np.concatenate([getattr(episode, name) for episode in episodes] or [[]])
    arrays["statuses"] = arrays["statuses"].astype(np.bytes_)
    for name in _PER_EPISODE:
        arrays[name] = np.array([getattr(episode, name) for episode in episodes])
    np.savez(file, **arrays)


def read_episodes(file: Path | IO[bytes]) -> list[Episode]:
    """The episodes that `write_episodes` wrote."""
    with np.load(file) as stored:
        arrays = dict(stored)
    arrays["statuses"] = arrays["statuses"].astype(np.str_)
    steps = arrays["steps"]
    columns: dict[str, list[Any]] = {name: arrays[name].tolist() for name in _PER_EPISODE}
    for names, rows in ((_PER_STATE, steps + 1), (_PER_STEP, steps)):
        columns |= {name: np.split(arrays[name], np.cumsum(rows)[:-1]) for name in names}
    return [Episode(**{name: c[i] for name, c in columns.items()}) for i in range(len(steps))]
