"""A problem near an equilibrium: its linear-quadratic model, and the regulator for that."""
