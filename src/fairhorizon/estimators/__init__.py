"""Estimators: from what the sensors measure to what a controller is told."""
