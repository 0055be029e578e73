"""An export is the whole of the loop that `simulate` runs: estimator, preview, delay and all.

NMPC has one guess here, so that the episodes' own random streams do not matter.
"""

import json
import re
import shutil

import casadi as ca
import numpy as np
import pytest
from exported import GCC, SANITIZED, STRICT, ZIG, assert_repeats, build_together, run
from manual import DOCS

import fairhorizon as fh
from kinked_problems import lagged_deadzones
from small_problems import integrator

pytestmark = [
    pytest.mark.timeout(600, method="thread"),
    pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed"),
]
STEPS = 24
TIMES = np.arange(STEPS + 12)
GOAL = np.where(TIMES < 10, 0.5, -0.4)
WIND = 0.2 * np.sin(TIMES / 3)
FORECASTS = [[WIND[k] + 0.03 * (lead + 1) for lead in range(4)] for k in range(STEPS - 5)]
GAPS = np.where((TIMES > 4) & (TIMES < 8), np.nan, 0.01 * TIMES)

ARM = fh.Problem(
    name="arm",
    states=[fh.State("angle", periodic=(-np.pi, np.pi)), fh.State("speed", limits=(-1, 1))],
    inputs=[fh.Input("torque", -2, 2, max_change=1, rest=0.1)],
    ode=lambda x, u, p: [x[1], (u[0] + p["wind"]) / p["mass"] - ca.sin(x[0])],
    outputs=lambda x, p: [x[0] + p["offset"]],
    dt=0.2,
    substeps=1,
    cost=lambda x, u, p: (x[0] - p["goal"]) ** 2 + 0.05 * u[0] ** 2,
    parameters={
        "goal": fh.Signal(GOAL),
        "mass": 1.0,
        "wind": fh.Signal(WIND, forecasts=FORECASTS),
        "offset": fh.Signal(GAPS),
    },
    discount=0.95,
    steps=STEPS,
    delay=2,
)
HELD = fh.NMPC(horizon=9, guesses=1, hold=(1, 2))
EKF = fh.EKF("mass", measurement_noise=0.01)
FAN = integrator(step=lambda x, u: 0.9 * x + u, steps=STEPS)
NAMES = ["arm", "fan"]


def simulated(problem, method=HELD, estimator=EKF):
    plant = fh.Plant(problem, parameters={"mass": 1.3}, measurement_noise=0.01)
    return fh.simulate(problem, method, plant=plant, estimator=estimator)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    parent = tmp_path_factory.mktemp("two")
    fh.export(HELD, ARM, parent / "arm", "arm", EKF)
    fh.export(fh.LQR(), FAN, parent / "fan", name="fan")
    return parent


@pytest.fixture(scope="module")
def episodes():
    found = [simulated(ARM), fh.simulate(FAN, fh.LQR())]
    assert np.isnan(found[0].measurements).sum() == 3
    assert found[0].estimated_parameters["mass"][-1] == pytest.approx(1.3, abs=0.15)
    return found


def test_two_exports_in_one_program_repeat_their_loops_under_the_sanitizers(parent, episodes):
    program = build_together(parent, NAMES, GCC, *SANITIZED)
    assert_repeats([program], episodes)

    # Other signals than were exported, by a preview at each step that is longer than it keeps.
    # Python scales their cost otherwise, so it agrees only to the solver's tolerance.
    other = {"goal": fh.Signal(-GOAL), "wind": fh.Signal(WIND[::-1], preview=False)}
    problem = ARM.model.derive(parameters=other)

    def previewed(number, step):
        rows = problem.parameters.forecast(step, 30)
        rows[:, 1] = 5  # The estimate of the mass takes its place.
        return rows

    assert_repeats([program], [simulated(problem)], previewed, 1e-6)

    # One short preview is followed to its last row, which holds on. One row is given to the step.
    short = ARM.model.derive(
        parameters={"goal": fh.Signal([0, 0.3, 0.6]), "wind": 0.1, "offset": 0}
    )
    rows = short.parameters.forecast(0, 3)
    assert_repeats([program], [simulated(short)], lambda _, step: [] if step else rows, 1e-6)
    still = short.derive(parameters={"goal": 0.6})
    assert_repeats([program], [simulated(still)], lambda *_: rows[-1:], 1e-6)


STACK = """
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include "arm/arm.h"
static double memory[ARM_MAX_SIZE / sizeof(double)];
static unsigned char stack[1 << 20] __attribute__((aligned(4096))), *top;
static void *control(void *unused) {
    double y = 2, u;
    top = __builtin_frame_address(0);
    arm_reset(memory);
    for (int step = 0; step < 5; step++) arm_step(memory, &y, NULL, &u);
    return unused;
}
int main(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    unsigned char *lowest = memset(stack, 0x5a, sizeof stack);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    pthread_create(&thread, &attributes, control, NULL);
    pthread_join(thread, NULL);
    while (*lowest == 0x5a) lowest++;
    printf("%f", (double)(top - lowest) / ARM_STACK);
    return 0;
}
"""


def test_optimised_it_shows_only_its_own_names_and_stays_within_its_stack(parent):
    flags = [*STRICT, "-Os", "-DARM_LANES=4", "-Wno-psabi"]
    run([*GCC, *flags, "-c", "arm/arm.c"], parent)
    public = run(["nm", "--defined-only", "--extern-only", "-j", "arm.o"], parent).split()
    assert public == [f"arm_{end}" for end in ("plan", "preview", "reset", "size", "step")]
    (parent / "stack.c").write_text(STACK)
    # The dynamic linker would bind libm's functions on the same stack.
    run([*GCC, *flags, "stack.c", "arm.o", "-lm", "-pthread", "-Wl,-z,now", "-o", "stack"], parent)
    assert 0.2 < float(run(["./stack"], parent)) < 1
    run([*GCC, *flags, "arm/example.c", "arm.o", "-lm", "-o", "example"], parent)
    assert float(run(["./example"], parent).split()[-1]) < 1e-12


@pytest.mark.parametrize("target", ["aarch64-linux-gnu", "arm-linux-gnueabihf"])
def test_they_repeat_them_on_arm(target, parent, episodes):
    qemu, gcc = f"qemu-{target.split('-')[0]}", f"{target}-gcc"
    if not (shutil.which(qemu) and shutil.which(gcc)):
        pytest.skip(f"it needs {qemu} and {gcc}")
    program = build_together(parent, NAMES, [gcc], "-static", "-O2", program=target)
    assert_repeats([qemu, program], episodes)


@pytest.mark.parametrize(
    ("target", "magic"), [("x86_64-windows-gnu", b"\x64\x86"), ("aarch64-macos", b"\xcf\xfa")]
)
def test_it_compiles_for_windows_and_macos(target, magic, parent):
    flags = ["-target", target, "-O0", "-fno-sanitize=undefined"]
    run([*ZIG, *STRICT, *flags, "-c", "arm/arm.c", "-o", target], parent)
    assert (parent / target).read_bytes().startswith(magic)


def test_scenarios_a_delay_and_held_inputs_come_along_to_the_end_of_a_problem(tmp_path):
    problem = ARM.replace(finite=True, steps=16, terminal_cost=lambda x: 3 * x[1] ** 2)
    model = fh.Problem(
        states=problem.states[::-1],
        inputs=problem.inputs,
        step=lambda x, u, p: [
            x[0] + 0.2 * (u[0] / p["mass"] - p["pull"] * x[1]),
            x[1] + 0.2 * x[0],
        ],
        dt=0.2,
        cost=lambda x, u, p: (x[1] - p["goal"]) ** 2 + 0.05 * u[0] ** 2,
        terminal_cost=lambda x: 3 * x[0] ** 2,
        parameters={"pull": 1.0, "mass": 1.1, "goal": fh.Signal(GOAL / 2)},
        discount=0.9,
        delay=1,
    )
    robust = fh.Robust(fh.NMPC(7, guesses=1, hold=(1, 3)), {"pull": [1, 0.7], "mass": [1.1, 2]})
    method = fh.OnModel(fh.WithEstimator(robust, EKF), model)
    fh.export(method, problem, tmp_path / "nmpc", "nmpc")
    program = build_together(tmp_path, ["nmpc"], GCC, *SANITIZED)
    assert_repeats([program], [simulated(problem, method, None)])


MACHINE = """
#include <math.h>
#include <stdio.h>
#include "cart.h"
static int step;
static int wait_for_next_period(void) { return ++step < 100; }
static void read_sensors(double *y) { y[0] = 1, y[1] = step %% 4 == 0 || step > 20 ? NAN : 1; }
static void write_input(const double *u) { printf("%%d ", isfinite(*u) ? step : -1); }
static void stop_machine(void) { printf("stop"); }
int main(void) { %s return 0; }
"""


def test_the_loop_of_the_manual_rides_through_a_dropout_and_stops_for_a_dead_sensor(tmp_path):
    manual = (DOCS / "guides/deploying.md").read_text(encoding="utf-8")
    problem = FAN.replace(outputs=lambda x: [x[0], x[0]])
    fh.export(fh.LQR(), problem, tmp_path, "cart", fh.EKF(measurement_noise=0.1))
    (tmp_path / "main.c").write_text(MACHINE % re.findall(r"```c\n(.*?)```", manual, re.S)[0])
    run([*GCC, *STRICT, "main.c", "cart.c", "-lm", "-o", "main"], tmp_path)
    assert run(["./main"], tmp_path).split() == [*map(str, range(1, 25)), "stop"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    problem = FAN.replace(outputs=lambda x: {"speed": 2 * x[0]}, delay=1)
    plant = fh.Plant(problem, process_noise=0.02, measurement_noise=0.05, delay=2)
    methods = {"LQR": fh.LQR(), "own": fh.WithEstimator(fh.LQR(), fh.EKF(burst=2, delay=1))}
    out = tmp_path_factory.mktemp("study")
    fh.Study(problem, methods, plant=plant, estimator=fh.EKF(spread={"x": 0.3}), starts=[[1]]).run(
        out, workers=1
    )
    return problem, out


def outputs_text(folder):
    return re.search(r"y, the readings:\n \* +(.*)", (folder / "controller.h").read_text())[1]


def test_a_loaded_method_brings_its_estimator_with_the_noises_and_delay_of_its_study(
    study, tmp_path
):
    problem, loaded = study[0], fh.Results.load(study[1])
    fh.export(loaded.method("LQR").replace(), problem, tmp_path / "lqr", "lqr")
    fh.export(loaded.method("own"), problem, tmp_path / "model", "model")
    program = build_together(tmp_path, ["lqr", "model"], GCC)
    assert_repeats([program], [loaded.episode("LQR"), loaded.episode("own")])


def test_the_estimator_that_is_given_comes_first_and_must_know_its_noise(study, tmp_path):
    problem, scored = study[0], fh.Results.load(study[1]).method("own")
    for estimator, text in (
        (fh.EKF(measurement_noise=0.3), "with noise 0.3"),
        (fh.EKF(), "with noise 0.05"),
        (False, "there is no estimator"),
    ):
        assert text in outputs_text(fh.export(scored, problem, tmp_path, estimator=estimator))
    assert "there is no estimator" in outputs_text(fh.export(fh.LQR(), problem, tmp_path))

    other_sensor = problem.replace(outputs=lambda x: {"flow": x[0]})
    for method, each, estimator in ((fh.LQR(), problem, fh.EKF()), (scored, other_sensor, None)):
        with pytest.raises(ValueError, match="must know the noise of the outputs"):
            fh.export(method, each, tmp_path, estimator=estimator)
    with pytest.raises(fh.Unsupported, match=r"MHE\(\) runs in Python.*estimator=fh.EKF"):
        fh.export(scored, problem, tmp_path, estimator=fh.MHE())
    with pytest.raises(fh.Unsupported, match="whenever the estimate of 'mass' changes"):
        fh.export(fh.LQR(), ARM, tmp_path, estimator=EKF)


def test_results_that_say_less_of_their_estimator(study, tmp_path):
    problem, stored = study[0], shutil.copytree(study[1], tmp_path / "study")
    manifest = json.loads((stored / "manifest.json").read_text())
    sensing = manifest.pop("sensing")

    def exported(**changes):
        (stored / "manifest.json").write_text(json.dumps(manifest | changes))
        return outputs_text(fh.export(fh.Results.load(stored).method("LQR"), problem, tmp_path))

    with pytest.warns(UserWarning, match="of an earlier release"):
        assert "there is no estimator" in exported()
    with pytest.warns(UserWarning, match=r"no noise on the outputs \['speed'\]"):
        assert "with noise" in exported(sensing=sensing | {"measurement_noise": [0]})
    with pytest.raises(fh.Unsupported, match=r"Mine\(\) runs in Python"):
        exported(estimator="Mine()", sensing=sensing | {"recipe": {"refused": "it is your own"}})
    with pytest.raises(ValueError, match="no study can have had its sensing"):
        exported(sensing=sensing | {"process_noise": []})


@pytest.mark.parametrize(
    "name",
    ["", "2nd", "a b", "../a", "ofen°", "a\n", "_a", "fh", "FH_X", "Math", "example", "plan"],
)
def test_a_name_that_c_cannot_have_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match=r"^name .*(C identifier|choose another)"):
        fh.export(HELD, ARM, tmp_path / "out", name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (lambda: ARM, fh.NMPC(horizon=30, max_iterations=2, restarts=1)),
        (lambda: ARM, fh.NMPC(horizon=8, real_time=True, guesses=1)),
        (lagged_deadzones, fh.NMPC(horizon=12, max_iterations=3, restarts=1)),
    ],
)
def test_no_plan_from_a_hard_start_works_more_than_the_header_says(problem, method, tmp_path):
    problem = problem()
    header = (fh.export(method, problem, tmp_path) / "controller.h").read_text()
    first, later = (
        np.array(re.findall(rf"#define CONTROLLER_{kind}_\w+ (\d+)", header), dtype=float)
        for kind in ("FIRST", "LATER")
    )
    controller, random, shares = method.build(problem), np.random.default_rng(0), []
    io = controller.solver.io
    for _ in range(40):
        controller.reset()
        for step in range(5):
            x = random.normal(size=len(problem.states)) * 10 ** random.uniform(-1, 3)
            assert controller.plan(x, step=step).status != "failed"
            shares.append([io.iterations, io.factorisations, io.calls] / (later if step else first))
    assert np.max(shares) <= 1
    assert np.max(shares, axis=0)[0] > 0.3
