"""Generated code against CasADi's own evaluation."""

import sys

import casadi as ca
import numpy as np
import pytest

import fairhorizon as fh
from fairhorizon.codegen import build, emit
from fairhorizon.codegen.kernel import Kernel
from fairhorizon.solvers.columns import carrying, context_rows
from small_problems import COMPILED_PLANTS, built_in

NAMES = {getattr(ca, name): name for name in dir(ca) if name.startswith("OP_")}
BINARY = {
    getattr(ca, f"OP_{name}")
    for name in [
        "ADD",
        "SUB",
        "MUL",
        "DIV",
        "FMIN",
        "FMAX",
        "COPYSIGN",
        "POW",
        "CONSTPOW",
        "ATAN2",
        "FMOD",
        "REMAINDER",
        "HYPOT",
        "LT",
        "LE",
        "EQ",
        "NE",
        "AND",
        "OR",
        "IF_ELSE_ZERO",
    ]
}
EDGES = [0, 5e-324, 1e-310, 1e-17, 0.5, 1, 2, 2.5, 20, 709.7, 710, 745, 746, 1e5, 1e5 + 1, 1e9]
EDGES += [2.0**52 - 0.5, 2.0**52 + 1, 1e22, 1.7e308, np.inf, np.nan]
EDGES += [np.pi / 2 * turns for turns in (1, 2, 3, 4, 29, 1001, 60_000)]


def operands():
    random, edges = np.random.default_rng(0), np.r_[EDGES, np.negative(EDGES)]
    wide = random.choice([-1, 1], (2, 3000)) * 10 ** random.uniform(-8, 7, (2, 3000))
    pairs = np.reshape(np.meshgrid(edges, edges), (2, -1))
    return np.hstack([pairs, wide, random.uniform(-4, 4, (2, 3000))])


def by_casadi(function, *arguments):
    columns = function.map(arguments[0].shape[1]).call([ca.DM(a) for a in arguments])
    return [value.full() for value in columns]


def assert_within_ulps(actual, wanted, ulps):
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(actual[~finite], wanted[~finite])
    np.testing.assert_array_max_ulp(actual[finite], wanted[finite], ulps)


@pytest.fixture(params=["system", "zig"])
def compiler(request, monkeypatch):
    if request.param == "zig":
        monkeypatch.setenv("CC", f'"{sys.executable}" -m ziglang cc')


@pytest.fixture(params=[2, 4, 8])
def lanes(request, monkeypatch):
    """The widths of NEON, AVX2 and AVX-512."""
    monkeypatch.setenv("CC", f"{build.compiler()[0]} -DFH_LANES={request.param}")


def check_every_operation():
    x, operations = ca.SX.sym("x", 2), sorted(emit.OPERATIONS - {ca.OP_ASSIGN})
    results = [
        ca.SX.binary(op, x[0], x[1]) if op in BINARY else ca.SX.unary(op, x[0]) for op in operations
    ]
    # A huge angle sends its whole column to scalar code, so test the other operations apart too.
    circular = [op in (ca.OP_SIN, ca.OP_COS, ca.OP_TAN) for op in operations]
    for wanted in (True, False):
        chosen = np.flatnonzero(np.equal(circular, wanted))
        function = ca.Function("f", [x], [ca.vertcat(*(results[row] for row in chosen))])
        kernel, given = Kernel(function), operands()
        assert kernel.in_lanes
        for row, ours, theirs in zip(
            chosen, kernel(given)[0], by_casadi(function, given)[0], strict=True
        ):
            try:
                assert_within_ulps(ours, theirs, 4)
            except AssertionError as error:
                pytest.fail(f"{NAMES[operations[row]]}: {error}")


@pytest.mark.usefixtures("compiler")
def test_every_operation_is_within_four_ulp():
    check_every_operation()


@pytest.mark.usefixtures("lanes")
def test_so_it_is_at_every_vector_width():
    check_every_operation()


@pytest.mark.parametrize("name", COMPILED_PLANTS)
def test_whole_models_agree(name):
    problem, random = built_in(name), np.random.default_rng(1)
    function, count = carrying(problem), 101
    low, high = np.transpose([state.region or (-1, 1) for state in problem.states])
    columns = np.ones((function.numel_in(0), count))
    columns[3 : 3 + len(low)] = random.uniform(low, high, (count, len(low))).T
    actions = random.uniform(-1, 1, (len(problem.inputs), count))
    context = context_rows(problem, 0.9, problem.parameters.forecast(0, 2)).T
    given = columns, actions, np.repeat(context, count, axis=1)
    kernel = Kernel(function)
    assert kernel.in_lanes
    np.testing.assert_allclose(kernel(*given), by_casadi(function, *given), rtol=1e-12, atol=1e-12)


def test_a_result_does_not_depend_on_its_lane_or_its_neighbours():
    x = ca.SX.sym("x")
    kernel = Kernel(ca.Function("f", [x], [ca.sin(3 * x) * ca.exp(ca.cos(x)) + x**1.5]))
    given = np.random.default_rng(2).uniform(0, 9, (1, 61))
    given[0, [5, 30]] = 1e12, np.nan
    alone = [kernel([[value]])[0].item() for value in given[0]]
    for count in (7, 8, 9, 25, 61):
        np.testing.assert_array_equal(kernel(given[:, -count:])[0][0], alone[-count:])


def test_a_guarded_root_is_zero_and_a_sparse_output_is_filled():
    x, sparse = ca.SX.sym("x"), ca.SX(2, 1)
    sparse[1] = ca.if_else(x > 0, ca.sqrt(x), 0)
    (result,) = Kernel(ca.Function("f", [x], [sparse]))([[-4, 4]])
    assert result.tolist() == [[0, 0], [0, 2]]


class Halving(ca.Callback):
    def __init__(self):
        super().__init__()
        self.construct("halving")

    def eval(self, arguments):
        return [arguments[0] / 2]


@pytest.mark.parametrize(
    "other",
    [ca.erfinv, ca.interpolant("table", "linear", [[-1, 0, 1]], [3, 0, 1]), Halving()],
    ids=["erfinv", "table", "callback"],
)
def test_any_other_operation_still_runs(other):
    x, given = ca.SX.sym("x"), np.linspace(-0.9, 0.9, 11)[None]
    function = ca.Function("f", [x], [ca.sin(other(x))])
    kernel = Kernel(function)
    assert not kernel.in_lanes
    np.testing.assert_allclose(kernel(given), by_casadi(function, given), rtol=1e-14)


def test_names_do_not_reach_the_source():
    name = 'x"; abort(); /* é'
    problem = fh.Problem(
        name=name,
        states=[fh.State(name)],
        inputs=[fh.Input("step", -1, 1)],
        step=lambda x, u, p: x + p["abort()"] * u,
        cost=lambda x, u: x**2,
        parameters={"abort()": 1},
        discount=0.9,
    )
    assert "abort" not in Kernel(carrying(problem)).unit.source
    assert fh.SOPC(100).build(problem).plan([5]).inputs[0, 0] < -0.6
