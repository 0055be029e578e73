"""Say that a long build is still going."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

_SECONDS = 10  # between messages, and before the first


@contextmanager
def reporting(work: str) -> Iterator[None]:
    """Log a warning now and then, for as long as the block runs. By default it goes to stderr."""
    done = threading.Event()

    def report() -> None:
        for turn in count(1):
            if done.wait(_SECONDS):
                return
            logging.getLogger("fairhorizon").warning("%s: %d s so far", work, turn * _SECONDS)

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()
