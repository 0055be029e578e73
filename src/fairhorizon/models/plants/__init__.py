"""The catalogue. Each name in `__all__` is a function that returns a `Problem`."""

from fairhorizon.models.plants.acrobot import acrobot
from fairhorizon.models.plants.backlash_servo import backlash_servo
from fairhorizon.models.plants.cart_pole import cart_pole
from fairhorizon.models.plants.chain import chain
from fairhorizon.models.plants.dc_motor import dc_motor
from fairhorizon.models.plants.friction_servo import friction_servo
from fairhorizon.models.plants.gym_pendulum import gym_pendulum
from fairhorizon.models.plants.hydraulic_cylinder import hydraulic_cylinder
from fairhorizon.models.plants.inverted_pendulum import inverted_pendulum
from fairhorizon.models.plants.juggler import juggler
from fairhorizon.models.plants.mountain_car import mountain_car
from fairhorizon.models.plants.path_vehicle import path_vehicle
from fairhorizon.models.plants.pole_between_walls import pole_between_walls
from fairhorizon.models.plants.polymerisation_reactor import polymerisation_reactor
from fairhorizon.models.plants.published import (
    bryson_denham,
    catalyst_blend,
    fuller,
    lotka_volterra,
)
from fairhorizon.models.plants.pusher import pusher
from fairhorizon.models.plants.quadrotor import quadrotor
from fairhorizon.models.plants.rotary_pendulum import deadzone_pendulum, rotary_pendulum
from fairhorizon.models.plants.shape_memory_wire import shape_memory_wire
from fairhorizon.models.plants.sticky_valve import sticky_valve
from fairhorizon.models.plants.stirred_tank import stirred_tank
from fairhorizon.models.plants.thermostat import thermostat
from fairhorizon.models.plants.two_link_arm import two_link_arm
from fairhorizon.models.plants.van_der_pol import van_der_pol

__all__ = [
    "acrobot",
    "backlash_servo",
    "bryson_denham",
    "cart_pole",
    "catalyst_blend",
    "chain",
    "dc_motor",
    "deadzone_pendulum",
    "friction_servo",
    "fuller",
    "gym_pendulum",
    "hydraulic_cylinder",
    "inverted_pendulum",
    "juggler",
    "lotka_volterra",
    "mountain_car",
    "path_vehicle",
    "pole_between_walls",
    "polymerisation_reactor",
    "pusher",
    "quadrotor",
    "rotary_pendulum",
    "shape_memory_wire",
    "sticky_valve",
    "stirred_tank",
    "thermostat",
    "two_link_arm",
    "van_der_pol",
]
