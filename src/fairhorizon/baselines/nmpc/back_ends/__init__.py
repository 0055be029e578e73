"""Fatrop, IPOPT and Bonmin, from CasADi's wheel. All solve the program of `transcription.py`."""
