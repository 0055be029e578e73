"""How large a plant is, to a method that takes its derivatives."""

from fairhorizon.controller import Unsupported
from fairhorizon.models.integrators.base import RungeKutta
from fairhorizon.models.problem import Problem

MOST_VARIABLES = 200  # states and inputs. A Riccati step's work grows with their cube.
MOST_OPERATIONS = 300_000  # in the equations, as the user wrote them

# Of `is_large`. Past it, the SQP plans as well as iLQR's lanes do, in a third of the time or less:
# seen on rings of three and four pendulums, the quadrotor and the chain.
_MOST_SMALL_WORK = 5000
# Further substeps slow the SQP and the lanes alike. Counting them would let one stiff start of a
# study take the lanes from a small plant, and with them its way across a deadzone.
_MOST_COUNTED = 5


def is_large(problem: Problem) -> bool:
    """Whether an iteration is so much work that it pays to improve one sequence, and not many.

    The work of a step is that of its Jacobian, a simulation for each state and input, and of the
    Riccati recursion, the cube of their number. A step that has equations to solve is large too.
    """
    dynamics, evaluations = problem.ode or problem.step, 1
    assert dynamics
    if problem.ode:
        integrator = problem.integrator
        if integrator.implicit:
            return True
        stages = len(integrator.b) if isinstance(integrator, RungeKutta) else 1
        evaluations = stages * min(problem.substeps, _MOST_COUNTED)
    variables = problem.stage.node_size + len(problem.inputs)
    work = variables * evaluations * dynamics.function.n_instructions() + variables**3
    return work > _MOST_SMALL_WORK or bool(problem.slow_calls)


def require_moderate_size(problem: Problem) -> None:
    """Refuse at once what would otherwise be refused after minutes of building."""
    variables = len(problem.states) + len(problem.inputs)
    operations = sum(each.function.n_instructions() for each in problem.traced.values())
    for name, size, most in (
        ("states and inputs", variables, MOST_VARIABLES),
        ("operations in its equations", operations, MOST_OPERATIONS),
    ):
        if size > most:
            raise Unsupported(
                f"the model has {size:,} {name}, and derivatives are compiled for at most "
                f"{most:,}: reduce it, or use a method that needs none, such as MPPI"
            )
