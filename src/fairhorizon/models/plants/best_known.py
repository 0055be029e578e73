"""The hard plants, and the best that is known to be possible on each."""

BEST_KNOWN = {
    "hydraulic-cylinder": -8.88774,
    "juggler": -12.0817,
    "pole-between-walls": -17.2096,
    "pusher": -38.4935,
    "shape-memory-wire": -46.5497,
    "sticky-valve": -6.24926,
}
"""The best known discounted return from each hard plant's own start, by the plant's name.

Each is earned by inputs that benchmarks/hard_best.py found with none of our solvers. None is a
proved optimum.
"""
