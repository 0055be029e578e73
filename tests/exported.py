"""Build an exported controller, and close its loop around the problem's own step."""

import subprocess
import sys

import numpy as np

GCC, ZIG = ["gcc"], [sys.executable, "-m", "ziglang", "cc"]
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
STATUSES = ["ok", "unconverged", "infeasible", "failed"]

# Each request is whether parameters are given, and then x, the previous input and the parameters.
# The memory is full of NaN, has no byte to spare, and is aligned only as a double.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "controller.h"
enum { X = 1, U = X + CONTROLLER_STATES, P = U + CONTROLLER_INPUTS };
int main(void) {
    char *block = malloc(8 + controller_size());
    double asked[P + CONTROLLER_PARAMETERS], answer[1 + CONTROLLER_INPUTS];
    if (controller_size() > CONTROLLER_MAX_SIZE) return 2;
    memset(block, 0xff, 8 + controller_size());
    controller_reset(block + 8);
    while (fread(asked, sizeof asked, 1, stdin)) {
        if (asked[0] < 0) controller_reset(block + 8);
        const double *parameters = asked[0] > 0 ? asked + P : NULL;
        answer[0] = controller_plan(block + 8, asked + X, asked + U, parameters, answer + 1);
        fwrite(answer, sizeof answer, 1, stdout), fflush(stdout);
    }
    free(block);
    return 0;
}
"""


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, (done.stdout + done.stderr)[:4000]
    return done.stdout


def build(folder, compiler, *flags):
    (folder / "driver.c").write_text(DRIVER)
    run([*compiler, *STRICT, *flags, "controller.c", "driver.c", "-lm", "-o", "driver"], folder)
    return folder / "driver"


class Running:
    """The program, as a process with no Python in it."""

    def __init__(self, program, problem):
        self.problem, pipe = problem, subprocess.PIPE
        self.process = subprocess.Popen([program], stdin=pipe, stdout=pipe, env={})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0

    def plan(self, x, previous, parameters=None, reset=False):
        values = self.problem.parameters.updated(parameters).at(0)
        self.process.stdin.write(np.r_[bool(parameters) - reset, x, previous, values].tobytes())
        self.process.stdin.flush()
        status, *u = np.frombuffer(self.process.stdout.read(8 + 8 * len(previous)))
        return np.array(u), STATUSES[int(status)]


def closed_loop(problem, plan, steps, parameters=None):
    """The states and inputs side by side, and the statuses. `plan` takes (x, previous, step)."""
    x, u, rows, statuses = problem.start, problem.rest, [], []
    for step in range(steps):
        previous, (u, status) = u, plan(x, u, step)
        x = problem.transition(x, u, step=step, previous_input=previous, parameters=parameters)[0]
        rows.append(np.r_[x, u])
        statuses.append(status)
    return np.array(rows), statuses


def loop_in_c(program, problem, steps, parameters=None):
    with Running(program, problem) as running:
        return closed_loop(
            problem, lambda x, u, _: running.plan(x, u, parameters), steps, parameters
        )


def loop_in_python(method, problem, steps, parameters=None):
    controller = method.build(problem)

    def plan(x, u, step):
        found = controller.plan(x, step=step, previous_input=u, parameters=parameters)
        return problem.admissible(found.inputs[0], u), found.status

    return closed_loop(problem, plan, steps, parameters)
