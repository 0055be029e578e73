"""Fitting each method to a time: calibration and tuning."""
