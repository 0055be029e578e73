"""The integrator for stiff plants and algebraic states."""

from fairhorizon.models.integrators.base import DiagonallyImplicit

# The root of g^3 - 3 g^2 + 3 g / 2 - 1 / 6 between 1/6 and 1/2, which gives order three.
_G = 0.43586652150845899941601945


class Implicit(DiagonallyImplicit):
    """Alexander's (1977) singly diagonally implicit method: three stages, order three, L-stable."""

    name = "implicit"
    b = (-(6 * _G**2 - 16 * _G + 1) / 4, (6 * _G**2 - 20 * _G + 5) / 4, _G)
    a = ((_G,), ((1 - _G) / 2, _G), b)
