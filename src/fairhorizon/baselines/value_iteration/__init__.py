"""Value iteration on a grid: the fuzzy Q-iteration of Busoniu, Ernst, De Schutter and Babuška."""

from fairhorizon.baselines.value_iteration.method import ValueIteration

__all__ = ["ValueIteration"]
