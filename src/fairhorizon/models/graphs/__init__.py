"""Analysing and rewriting CasADi graphs."""
