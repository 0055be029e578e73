"""Running episodes in worker processes, and remembering those that ran."""
