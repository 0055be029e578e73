"""The catalogue. Each name in `__all__` is a function that returns a `Problem`."""

from fairhorizon.models.plants.rotary_pendulum import deadzone_pendulum, rotary_pendulum
from fairhorizon.models.plants.stirred_tank import stirred_tank

__all__ = ["deadzone_pendulum", "rotary_pendulum", "stirred_tank"]
