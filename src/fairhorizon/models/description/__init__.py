"""What it takes to read an episode once its problem is gone: names, units, limits, references."""
