"""SOPC's whole `plan` call beside CasADi's own generated C, on the rotary pendulum.

    python benchmarks/sopc_speed.py

The peer is the same step, compiled with -O3 for this CPU and called from a C loop, each state from
the one before. Rivals are timed in turn, from the states of a swing-up, and medians are compared.
"""

import ctypes
import time
import tracemalloc

import casadi as ca
import numpy as np

import fairhorizon as fh
from fairhorizon.codegen import build
from fairhorizon.codegen.kernel import Kernel
from fairhorizon.solvers.columns import STATE, carrying
from fairhorizon.solvers.rollouts import CHUNK

PROBLEM = fh.models.rotary_pendulum()
STATES = fh.simulate(PROBLEM, fh.SOPC()).states
BUDGET = 5000
SERIAL = """
__attribute__((visibility("default"))) double fh_serial(const double *start, long count) {
    double x[4], next[4], u, reward, total = 0, work[%d];
    const double *arguments[%d] = {x, &u};
    double *results[%d] = {next, &reward};
    for (long call = 0; call < count; call++) {
        /* Short rollouts from the start, as a planner's are. */
        for (int i = 0; i < 4; i++) x[i] = call %% 16 ? next[i] : start[i];
        u = call * 7 %% 19 - 9;
        fh_step(arguments, results, 0, work, 0);
        total += reward;
    }
    return total;
}
"""
BARE = """
#include <stdint.h>
__attribute__((visibility("default")))
void fh_repeat(void (*kernel)(int64_t, void *), void *tables, int64_t width, int64_t times) {
    while (times--) kernel(width, tables);
}
"""


def serial_c():
    x, u = ca.SX.sym("x", 4), ca.SX.sym("u")
    step = ca.Function("fh_step", [x, u], PROBLEM.function(x, u), {"cse": True})
    loop = SERIAL % (step.sz_w() + 1, step.sz_arg(), step.sz_res())
    # The peer may fuse multiplications and additions, which our lanes forgo to match CasADi.
    source = '#pragma GCC optimize("fp-contract=fast")\n' + build.scalar_source([step]) + loop
    run = ctypes.CDLL(str(build.library(source, "-O3"))).fh_serial
    run.argtypes = np.ctypeslib.ndpointer(np.float64), ctypes.c_long
    return lambda state: run(state, BUDGET)


def bare_dynamics():
    """As many transitions in full vectors, with no tree around them."""
    kernel = Kernel(carrying(PROBLEM))
    tables = [np.zeros((rows, CHUNK + 8)) for rows in (STATE + 4, 1, 1, STATE + 4)]
    pointers = np.array([(table.ctypes.data, table.shape[1]) for table in tables])
    repeat = ctypes.CDLL(str(build.library(BARE))).fh_repeat
    repeat.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64
    tables[0][STATE - 1 :] = 1
    return lambda _, keep=tables: repeat(
        kernel.address, pointers.ctypes.data, CHUNK, BUDGET // CHUNK
    )


def planner(budget, **settings):
    return fh.SOPC(budget, **settings).build(PROBLEM).plan


def race(rivals, runs, burst=1):
    """The median seconds of each rival. A `burst` of calls lets each run with a warm cache."""
    seconds = np.zeros((runs, burst, len(rivals)))
    for run in range(runs):
        for number, rival in enumerate(rivals):
            for call in range(burst):
                state = STATES[(run * burst + call) % len(STATES)]
                began = time.perf_counter()
                rival(state)
                seconds[run, call, number] = time.perf_counter() - began
    return np.median(seconds, axis=(0, 1))


def peak_bytes(budget):
    tracemalloc.start()
    planner(budget)(PROBLEM.start)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    serial, ours, bare, fixed = race(
        [serial_c(), planner(BUDGET), bare_dynamics(), planner(3)], 200, 10
    )
    small, large, paired = race([planner(10**4), planner(10**6), planner(10**6, threads=2)], 15, 3)
    growth = (peak_bytes(10**6) - peak_bytes(10**4)) / (10**6 - 10**4)
    rows = [
        ("5,000 serial steps of CasADi's C", f"{1e6 * serial:.0f} µs", ""),
        ("SOPC's `plan`, n = 5,000", f"{1e6 * ours:.0f} µs", ""),
        ("speed against CasADi's C", f"{serial / ours:.1f} times", serial / ours >= 4.5),
        ("share of `plan` that is bare dynamics", f"{bare / ours:.0%}", ""),
        ("fixed cost of a `plan` (n = 3)", f"{1e6 * fixed:.1f} µs", fixed <= 15e-6),
        ("time a model call, n = 10,000", f"{1e5 * small:.1f} ns", ""),
        ("time a model call, n = 1,000,000", f"{1e3 * large:.1f} ns", large <= 200 * small),
        ("peak memory for each further call", f"{growth:.0f} bytes", growth < 200),
        ("two threads, n = 1,000,000", f"{large / paired:.2f} times", large / paired >= 1.5),
    ]
    print(build.toolchain(), "\n\n| figure | measured | target |\n|---|---|---|")
    for name, figure, met in rows:
        print(f"| {name} | {figure} | {'' if met == '' else 'met' if met else 'missed'} |")


if __name__ == "__main__":
    main()
