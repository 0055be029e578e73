"""The analysis of OPC and SOPC (Busoniu, Páll and Munos, sections 2 and 4), as functions.

Lipschitz constants and diameters are the paper's: for rewards and inputs scaled to [0, 1].
Lemma 8's certificate is `Plan.certificate`, from `OPC(bound=5, lipschitz=...)`.
"""

from fairhorizon.planners.theory.complexity import Branching, estimate_branching, suboptimality
from fairhorizon.planners.theory.lipschitz import (
    Lipschitz,
    estimate_lipschitz,
    example_motor,
    linear_quadratic,
)
from fairhorizon.planners.theory.rates import (
    diameter,
    diameter_bound,
    guaranteed_depth,
    opc_rate,
    sopc_rate,
    tau,
)

__all__ = [
    "Branching",
    "Lipschitz",
    "diameter",
    "diameter_bound",
    "estimate_branching",
    "estimate_lipschitz",
    "example_motor",
    "guaranteed_depth",
    "linear_quadratic",
    "opc_rate",
    "sopc_rate",
    "suboptimality",
    "tau",
]
