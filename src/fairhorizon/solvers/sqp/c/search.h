/* On a plant with kinks or jumps: guesses at the bounds, and a direct search between the solves.
 *
 * Derivatives say nothing in a flat zone, and mislead on a kink. So solves are also started with
 * each input at each of its bounds, which leaves a flat zone if anything does. Then rounds of
 * random *moves* poll the plans around the best one, and the SQP goes on from any that is better,
 * as in a pattern search with a local solver for its search step.
 */

#define WIDEST 8            /* moves that are tried from one plan, at any vector width */
#define MOVES_PER_GUESS 32  /* in a round */
/* From a guess at a bound. With more, a battery's plans take three times as long, for no gain. */
#define BOUND_ITERATIONS 8

/* Solve from the best plan with one input at one of its bounds throughout, for each of those. */
static void fh_try_bounds(fh_solver *s) {
    WITH_STRIDE;
    const int most = s->io.most_iterations;
    fh_score scores[FH_LANES];
    FH_EACH(bound, 2 * FH_INPUTS) {
        if (fh_overdue(s)) return;
        FH_EACH(k, s->n) {
            FH_EACH(c, FH_INPUTS) s->trials[k][NODE + c] = fh_all(ONE(s->best.path, NODE + c, k));
            s->trials[k][NODE + bound % FH_INPUTS] = fh_all(s->io.region[bound]);
        }
        fh_roll_out(s, NULL, NULL, scores);
        s->io.calls += s->n;
        fh_guess_rollout(s, 0, scores);
        fh_attempt(s, most < BOUND_ITERATIONS ? most : BOUND_ITERATIONS);
    }
}

/* Over some steps, one input is set to a level, comes a step sooner or later, or has an offset of
 * any scale. Early steps count for more, and short moves succeed more often. */
static fh_move fh_draw_move(fh_solver *s) {
    fh_move move = {.input = FH_INPUTS * fh_uniform(s), .scale = 1};
    const double start = fh_uniform(s), length = fh_uniform(s);
    move.first = s->n * start * start;
    move.last = move.first + (int)(s->n * length * length);

    const double low = s->io.region[move.input], high = s->io.region[FH_INPUTS + move.input];
    const double kind = fh_uniform(s), r = 2 * fh_uniform(s) - 1;
    if (kind < 0.35) {
        move.scale = 0;
        move.offset = (low + high) / 2 + 0.7 * (high - low) * r; /* often past a bound, so on it */
    } else if (kind < 0.55) {
        move.shift = r < 0 ? -1 : 1;
    } else {
        move.offset = (high - low) * r * r * r * r * r;
    }
    return move;
}

/* Try some moves of `now`, and take the best if it is better. Returns whether it was. */
static int fh_try_moves(fh_solver *s) {
    const fh_vec feedback_only = fh_all(1e-100); /* A step size of 0 would not be steered. */
    fh_move moves[WIDEST];
    fh_score scores[WIDEST];
    FH_EACH(m, WIDEST) moves[m] = fh_draw_move(s);
    for (int first = 0; first < WIDEST; first += FH_LANES)
        fh_roll_out(s, &feedback_only, moves + first, scores + first);
    s->io.calls += WIDEST * s->n;

    int chosen = 0;
    FH_EACH(m, WIDEST) if (fh_better(&scores[m], &scores[chosen], 0)) chosen = m;
    if (!fh_better(&scores[chosen], &s->now.score, fh_margin(s))) return 0;
    const int lane = chosen % FH_LANES, first = chosen - lane;
    if (first + FH_LANES < WIDEST) fh_roll_out(s, &feedback_only, moves + first, scores + first);
    fh_adopt(s, lane, &scores[chosen]);
    return 1;
}

/* Make the best plan `now`, with the Riccati gains about it. */
static void fh_find_gains(fh_solver *s) {
    fh_copy(s, &s->now, &s->best);
    fh_linearise(s, JACOBIAN);
    s->curvature = s->damping = s->least_damping = 0;
    fh_solve_qp(s);
}

/* Rounds of moves and a solve, until a round gains no more than the tolerance. Each round counts
 * as one of the `left` iterations. If those or the time run out first, the plan has not converged. */
static void fh_search(fh_solver *s, int left) {
    while (!fh_overdue(s)) {
        const fh_score before = s->best.score;
        const int64_t iterations = s->io.iterations++;
        int moved = 0;
        fh_find_gains(s);
        for (int64_t m = 0; m < MOVES_PER_GUESS * s->io.guesses && !fh_overdue(s); m += WIDEST)
            moved |= fh_try_moves(s);
        if (moved) fh_copy(s, &s->best, &s->now);
        if (left > 1 && (moved || !s->best.converged)) {
            s->best.converged = 0;
            fh_attempt(s, left - 1);
        }
        if (!fh_better(&s->best.score, &before, s->io.tolerance)) return;
        left -= s->io.iterations - iterations;
        if (left <= 0 || fh_overdue(s)) {
            s->best.converged = s->best.tracking = 0;
            return;
        }
    }
}
