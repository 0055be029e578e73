"""The largest plant for which derivatives are compiled."""

from fairhorizon.controller import Unsupported
from fairhorizon.models.problem import Problem

MOST_VARIABLES = 200  # states and inputs. A Riccati step's work grows with their cube.
MOST_OPERATIONS = 300_000  # in the equations, as the user wrote them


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
