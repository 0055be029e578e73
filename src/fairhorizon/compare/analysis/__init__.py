"""What episodes show: statistics, standings and verdicts."""
