"""Studies at equal time, and their results."""
