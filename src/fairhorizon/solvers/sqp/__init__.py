"""Sequential quadratic programming over a horizon, with a whole plan in one call of compiled C.

| file | its job |
|---|---|
| `program.py` | the nonlinear program, as CasADi functions of one step |
| `source.py`, `solver.py` | writing the C, and calling it |
| `workspace.h` | sizes, and the layout of memory |
| `flow.h`, `linearise.h` | derivatives, with the steps of the horizon in SIMD lanes |
| `riccati.h`, `qp.h` | the quadratic program: an active-set guess, then an interior point |
| `rollout.h`, `sqp.h` | the line search, by rollouts with feedback, and the iteration |
| `plan.h` | warm start, first guesses, restarts and the status |
| `warm_start.h` | saving and restoring what a plan leaves for the next |
| `oracle.h` | the same derivatives, for another solver |
"""
