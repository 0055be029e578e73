"""Problems, what they are made of, and the catalogue of plants."""

from collections.abc import Callable

from fairhorizon.models import plants
from fairhorizon.models.black_box.box import BlackBox
from fairhorizon.models.importers.do_mpc import from_do_mpc
from fairhorizon.models.importers.mujoco import from_mujoco
from fairhorizon.models.integrators.hybrid.events import Event, hard_stop
from fairhorizon.models.nonsmooth import (
    asymmetric_gain,
    bouc_wen,
    coulomb_friction,
    deadzone,
    play,
    quantise,
    relay,
    stiction,
)
from fairhorizon.models.parameters import Signal
from fairhorizon.models.plants import *  # noqa: F403
from fairhorizon.models.plants.best_known import BEST_KNOWN
from fairhorizon.models.plants.published import OPTIMA
from fairhorizon.models.problem import Problem
from fairhorizon.models.variables import Input, State

CATALOGUE: dict[str, Callable[..., Problem]] = {
    name.replace("_", "-"): getattr(plants, name) for name in plants.__all__
}
"""The built-in plants, by the names that the command line takes."""

__all__ = [
    "BEST_KNOWN",
    "CATALOGUE",
    "OPTIMA",
    "BlackBox",
    "Event",
    "Input",
    "Problem",
    "Signal",
    "State",
    "asymmetric_gain",
    "bouc_wen",
    "coulomb_friction",
    "deadzone",
    "from_do_mpc",
    "from_mujoco",
    "hard_stop",
    "play",
    "quantise",
    "relay",
    "stiction",
]
__all__ += plants.__all__
