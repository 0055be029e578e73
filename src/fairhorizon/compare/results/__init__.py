"""What a study, a sweep and a suite return, and their folders."""
