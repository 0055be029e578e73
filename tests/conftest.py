"""Most of the time of some test files would go into optimising C that then runs for a moment."""

from pathlib import Path

import pytest

from fairhorizon.codegen import build

# These check results on many problems. Results do not depend on the optimiser, since nothing is
# reordered or fused. Every other file compiles with the flags that users get.
MANY_PROBLEMS = {
    "baselines/test_nmpc.py",
    "wrappers/test_compensated.py",
    "models/importers/test_do_mpc.py",
    "planners/test_refined.py",
    "solvers/ilqr/test_unseen_problems.py",
    "solvers/test_sqp.py",
    "test_contract.py",
    "test_discrete_inputs.py",
    "test_one_stage.py",
}


@pytest.fixture(autouse=True)
def _quick_compiler(request, monkeypatch):
    if request.path.relative_to(Path(__file__).parent).as_posix() in MANY_PROBLEMS:
        library = build.library

        def quickly(source, *, interleave=False):
            return library(source, "-O1" if interleave else "-Og")

        monkeypatch.setattr(build, "library", quickly)
