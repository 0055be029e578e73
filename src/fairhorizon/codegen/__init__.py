"""CasADi graph -> vector C -> cached shared library."""
