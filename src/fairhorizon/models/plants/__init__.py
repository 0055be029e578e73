"""The catalogue. Each name in `__all__` is a function that returns a `Problem`."""

from fairhorizon.models.plants.rotary_pendulum import deadzone_pendulum, rotary_pendulum

__all__ = ["deadzone_pendulum", "rotary_pendulum"]
