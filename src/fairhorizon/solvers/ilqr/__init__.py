"""Iterative LQR on many input sequences at once, each in a SIMD lane."""
