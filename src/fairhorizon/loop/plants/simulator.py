"""What another simulator must offer, to be the true plant in place of a problem's equations."""

import inspect
from typing import Any, NamedTuple, Protocol

from numpy.typing import ArrayLike

from fairhorizon.checks import Array


class SimulatorStep(NamedTuple):
    """What a `Simulator` may say of a step, if it has more to say than the state.

    Attributes:
        reward: the score of the step. With it the simulator alone says when an episode has reached
            its end; without it, the problem's reward and `terminated` hold.
        terminated: whether the task has ended.
        truncated: whether the simulator has run out of time.
    """

    state: ArrayLike
    reward: float | None = None
    terminated: bool = False
    truncated: bool = False


class Simulator(Protocol):
    """A plant outside CasADi. States and inputs are the problem's, in its order and units.

    One that cannot be put at a given start has the attribute `own_starts = True`. It is then reset
    with the episode's seed itself, and a study compares methods over seeds.
    """

    def reset(self, start: Array, seed: int, /) -> ArrayLike:
        """Begin an episode, and return its first state. `seed` fixes all its randomness.

        If the `Plant` has `parameters`, this also gets `parameters=`: the values of them all.
        """

    def step(self, u: Array, /) -> ArrayLike | SimulatorStep:
        """Hold the input `u` for one of the problem's steps, and return the state."""


def is_simulator(candidate: Any) -> bool:
    """Whether `candidate` has the methods of a `Simulator`. Raises if it only seems to."""
    if isinstance(candidate, type):
        kind = candidate.__name__
        raise TypeError(f"a plant must be an instance, not a class: write {kind}() for {kind}")
    if hasattr(candidate, "action_space"):
        raise TypeError(
            "a Gymnasium environment is a plant only through its adapter: "
            "write plant=fh.gym.Simulator(environment)"
        )
    return all(callable(getattr(candidate, name, None)) for name in ("reset", "step"))


def takes_parameters(simulator: Any) -> bool:
    """Whether its `reset` can be given `parameters=`."""
    arguments = inspect.signature(simulator.reset).parameters.values()
    return any(each.name == "parameters" or each.kind is each.VAR_KEYWORD for each in arguments)
