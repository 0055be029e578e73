"""Where RefinedSOPC's tree earns its share of a fixed budget: regret, from 60 starts.

    python benchmarks/tree_share.py

The problems are those in which derivatives say least. Each start's best known return is the best
of all the runs here. Budgets are fixed, so a busy machine changes nothing.
"""

import casadi as ca
import numpy as np

import fairhorizon as fh

STARTS, BUDGETS, SHARES = 60, [5000, 50_000], [0, 0.02, 0.2, 0.5]


def cart(name, push=lambda u: u, **objective):
    return fh.Problem(
        name=name,
        states=[fh.State("position", span=(-2, 2)), fh.State("speed", span=(-1, 1))],
        inputs=[fh.Input("force", -1, 1)],
        step=lambda x, u: [x[0] + 0.2 * x[1] + 0.02 * push(u), x[1] + 0.2 * push(u)],
        discount=0.92,
        steps=30,
        **objective,
    )


def relay(u):
    return ca.if_else(ca.fabs(u) > 0.5, ca.sign(u), 0)


def gates():
    """A point for each narrow gate that is passed. Random sequences miss nearly all of them."""
    return fh.Problem(
        name="a row of narrow gates",
        states=[fh.State("position", span=(-0.5, 0.5))],
        inputs=[fh.Input("move", -1, 1)],
        step=lambda x, u: x + u,
        reward=lambda x, u, p: ca.fabs(x + u - p["gate"]) < 0.05,
        parameters={"gate": fh.Signal(np.random.default_rng(1).uniform(-0.5, 0.5, 60))},
        discount=0.8,
        steps=20,
    )


def slalom():
    """A point mass that meets a wall with a narrow gap at every third step."""
    gaps = np.random.default_rng(2).uniform(-0.5, 0.5, 80)
    return fh.Problem(
        name="a mass among narrow gates",
        states=[fh.State("position", span=(-0.5, 0.5)), fh.State("speed", span=(-0.3, 0.3))],
        inputs=[fh.Input("force", -1, 1)],
        step=lambda x, u: [x[0] + 0.5 * x[1] + 0.125 * u, x[1] + 0.5 * u],
        cost=lambda x, u, p: p["wall"] * (ca.fabs(x[0] - p["gap"]) > 0.04) + 0.01 * u**2,
        parameters={"gap": fh.Signal(gaps), "wall": fh.Signal(np.arange(80) % 3 == 2)},
        discount=0.9,
        steps=24,
    )


PROBLEMS = [
    fh.models.rotary_pendulum().replace(steps=25),
    cart("a relay", relay, cost=lambda x, u: x[0] ** 2 + 0.3 * relay(u) ** 2),
    cart("a reward only at the goal", reward=lambda x, u: ca.norm_inf(x) <= 0.15),
    cart("least time", cost=lambda x, u: 1, terminated=lambda x, u: ca.norm_inf(x) <= 0.05),
    gates(),
    slalom(),
]


def returns(problem, method, starts):
    episodes = (fh.simulate(problem, method, start=x, seed=n) for n, x in enumerate(starts))
    return np.array([episode.discounted_return for episode in episodes])


def main():
    print("| regret (%) | budget |", " | ".join(f"share {share}" for share in SHARES), "|")
    print("|---" * (2 + len(SHARES)) + "|")
    for problem in PROBLEMS:
        starts = fh.Study(problem, [fh.RefinedSOPC()], starts=STARTS).starts
        found = np.array(
            [
                [returns(problem, fh.RefinedSOPC(budget, tree_share=s), starts) for s in SHARES]
                for budget in BUDGETS
            ]
        )
        best, idle = found.max(axis=(0, 1)), returns(problem, fh.Idle(), starts)
        for budget, row in zip(BUDGETS, (best - found).sum(axis=2), strict=True):
            regrets = " | ".join(f"{100 * lost / (best - idle).sum():.1f}" for lost in row)
            print(f"| {problem.name} | {budget:,} | {regrets} |", flush=True)


if __name__ == "__main__":
    main()
