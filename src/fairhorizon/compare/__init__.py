"""Episodes, time matching, studies and their results."""
