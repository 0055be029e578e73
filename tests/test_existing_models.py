"""Examples of docs/guides/existing-models.md, on files made here, against other answers."""

from pathlib import Path

import casadi as ca
import numpy as np
import pytest
from manual import DOCS, examples
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import fairhorizon as fh

EXAMPLES = examples(DOCS / "guides" / "existing-models.md")

needs_casadi_3_8 = pytest.mark.skipif(not hasattr(ca, "GraphBuilder"), reason="needs CasADi 3.8")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(phrase):
        """The names that are left by the one example which has `phrase`."""
        [example] = [each for each in EXAMPLES if phrase in each]
        names = {"ca": ca, "fh": fh}
        exec(example, names)
        return names

    return run


def test_a_system_of_python_control_gets_its_lqr(run):
    control = pytest.importorskip("control")
    names = run("import control")
    problem, sampled = names["resonance"], control.c2d(names["system"], 0.2)
    gain, _, _ = control.dlqr(sampled, sampled.C.T @ sampled.C, 0.1)
    plan = fh.NMPC(horizon=60).build(problem).plan(problem.start)
    assert_allclose(plan.inputs[0], -gain @ problem.start, rtol=1e-4)


@needs_casadi_3_8
def test_an_onnx_network_runs_in_lanes(run):
    onnx = pytest.importorskip("onnx")
    weights = {"first": [[1, 0], [0, 1], [0.5, 0.5]], "bias": [0, 0, 0.1], "last": [[-1, 3, 0.2]]}
    arrays = {name: np.float32(value) for name, value in weights.items()}
    make, declare = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        [
            make("Gemm", ["row", "first", "bias"], ["sums"], transB=1),
            make("Tanh", ["sums"], ["hidden"]),
            make("Gemm", ["hidden", "last"], ["acceleration"], transB=1),
        ],
        "motor",
        [declare("row", onnx.TensorProto.FLOAT, [1, 2])],
        [declare("acceleration", onnx.TensorProto.FLOAT, [1, 1])],
        [onnx.numpy_helper.from_array(value, name) for name, value in arrays.items()],
    )
    onnx.save(onnx.helper.make_model(graph), "motor.onnx")
    motor = run("motor.onnx")["motor"]
    expected = arrays["last"] @ np.tanh(arrays["first"] @ [0.3, -0.7] + arrays["bias"])
    assert motor.ode.function([0, 0.3], -0.7).full()[1] == pytest.approx(expected)
    assert motor.slow_calls == []
    assert abs(fh.simulate(motor, fh.NMPC()).states[-1, 0]) < 1e-3


@needs_casadi_3_8
def test_an_fmu_is_planned_on_through_its_compiled_code(run):
    headers = Path(pytest.importorskip("fmpy").__file__).parent / "c-code"
    tank = ca.DaeBuilder("tank")
    level, inflow = tank.add("level"), tank.add("inflow", "input")
    tank.eq(tank.der(level), inflow - 0.5 * ca.sqrt(level))
    # Without CasADi's own graph among its extras, it is like an FMU from any other tool.
    files = tank.export_fmu({"no_warning": True})
    files = {name: place for name, place in files.items() if not place.startswith("extra")}
    tank.pack_fmu(tank.compile_fmu(files, {"include_dirs": [str(headers)]}))

    problem = run("tank.fmu")["tank"]
    filling = solve_ivp(lambda t, x: 1 - 0.5 * np.sqrt(x), (0, 0.5), [1.0], rtol=1e-10)
    assert problem.slow_calls == ["rate"]
    assert_allclose(problem.transition([1], [1])[0], filling.y[:, -1], rtol=1e-6)
    assert fh.simulate(problem, fh.NMPC(horizon=5)).states[-1, 0] == pytest.approx(2, abs=1e-4)
