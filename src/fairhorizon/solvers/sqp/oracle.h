/* Another solver in place of fh_solve, with the same guesses, derivatives and statuses.
 *
 * `io.back_end` improves the path of `now`, and returns one of these. It gets the program's values
 * from fh_expand_path, and finds them in memory by fh_offsets. */
enum { BACK_END_ERROR, BACK_END_STOPPED, BACK_END_CONVERGED };

/* Simulate the inputs of `now`. Returns whether the rollout stays on the path. */
static int fh_replay(fh_solver *s, fh_score *scores) {
    WITH_STRIDE;
    int near = 1;
    fh_roll_out(s, &ZERO, scores);
    FH_EACH(i, FH_STATES) {
        const fh_vec off = fh_short_way(i, s->trials[s->n][i] - ONE(s->now.path, i, s->n));
        near &= fabs(off[0]) < 1e-3 * s->io.sizes[i];
    }
    return near;
}

static void fh_run_back_end(fh_solver *s) {
    fh_score scores[FH_LANES];
    fh_copy(s, &s->kept, &s->now);
    const int outcome = s->io.back_end();
    fh_pad(s);
    const int near = fh_replay(s, scores);
    if (outcome == BACK_END_CONVERGED && !(near && scores->worst <= FH_FEASIBLE)) {
        /* The gaps that its tolerance allows grow along the horizon. One step closes them. */
        s->now.joined = 0;
        fh_forget_pairs(s);
        fh_solve(s, 1, NULL);
    } else {
        fh_adopt(s, 0, scores);
    }
    s->now.converged = outcome == BACK_END_CONVERGED;
    s->now.blind = s->now.converged && fh_blind(s);
    if (s->now.converged) return;

    /* An unfinished solve can be worse than where it began, and one that broke down is no plan. */
    const fh_iterate ended = s->now;
    s->now = s->kept; /* for a moment: `now` must keep its tables, which the back end knows */
    fh_join(s);
    s->kept = s->now, s->kept.converged = 0, s->now = ended;
    if (outcome == BACK_END_ERROR || fh_better(&s->kept.score, &ended.score, 0)) fh_copy(s, &s->now, &s->kept);
}

/* The program's values and slopes at the path of `now`; or for `order` 2, its curvature there,
 * weighed by the costates and multipliers. */
FH_EXPORT void fh_expand_path(fh_solver *s, int order) {
    fh_pad(s);
    if (order < 2) fh_linearise(s, GAPS | SLOPES);
    else s->flow_curved = 1, fh_add_curvature(s);
}

/* The largest pivot of a Riccati recursion with unit weights, which says how many digits another
 * solver's recursion would lose. Infinite if it breaks down. */
FH_EXPORT double fh_growth(fh_solver *s) {
    WITH_STRIDE;
    double largest = 0;
    memset(s->full_hessian, 0, sizeof(double) * FH_ENTRIES * stride);
    memset(s->coupling, 0, sizeof(double) * (VARIABLES + 1) * stride);
    FH_EACH(i, OWN) FH_EACH(k, s->n)
        ONE(s->full_hessian, fh_diagonal[i], k) = 1 / (s->io.sizes[i] * s->io.sizes[i]);
    s->curvature = 0;
    if (!fh_factorise(s)) return INFINITY;
    FH_EACH(i, NODE) largest += fabs(s->block[i].at[i]) * s->io.sizes[i] * s->io.sizes[i];
    FH_EACH(k, s->n) FH_EACH(c, FH_INPUTS)
        largest += s->io.sizes[NODE + c] * s->io.sizes[NODE + c] / s->steps[k].inverse[c];
    return largest;
}

/* Where things are, in doubles from `s`; in the order of `Layout` in solver.py. */
FH_EXPORT void fh_offsets(fh_solver *s, int64_t *to) {
    const void *places[] = {
        s->now.path, s->now.multipliers, s->prices, s->cost, s->gradient, s->hessian, s->rows,
        s->normals, s->row_curvature, s->flow_curvature, s->steps->dynamics, &s->steps->gap,
        &s->steps->costate};
    fh_use_steps(s, s->io.horizon);
    FH_EACH(i, (int)(sizeof places / sizeof *places)) *to++ = (double *)places[i] - (double *)s;
    *to++ = s->stride, *to++ = sizeof(fh_step) / 8, *to = sizeof(fh_row) / 8;
}
