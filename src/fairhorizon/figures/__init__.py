"""Plots and reports, drawn from result tables alone."""
