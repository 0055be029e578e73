/* One step of the dynamics and its derivatives, for a vector of points. See `Flow` in program.py.
 *
 * Only the function f is generated code. The chain rule is applied here, in loops, so the time to
 * compile depends neither on the substeps nor much on the number of states.
 */
static const double fh_a[][FH_EVALUATIONS] = FH_A, fh_b[] = FH_B;
/* of f's Jacobian: row, variable, nonzero, is 1 */
static const int fh_f_jacobian_at[][4] = FH_F_JACOBIAN_AT;
static const int fh_curved[] = FH_CURVED_AT;       /* the variables in which f is not linear */
/* of its Hessian, as places in that list */
static const int fh_f_hessian_at[][2] = FH_F_HESSIAN_AT;

/* x + sum_j a_ej k_j, for state i: where evaluation e looks. */
FH_INLINE fh_vec fh_evaluation_point(fh_vec x, fh_vec (*k)[FH_STATES], int e, int i) {
    FH_UNROLLED(j, FH_EVALUATIONS) if (j < e && fh_a[e][j]) x += fh_a[e][j] * k[j][i];
    return x;
}

/* The same, for the end of a substep. */
FH_INLINE fh_vec fh_substep_end(fh_vec x, fh_vec (*k)[FH_STATES], int i) {
    if (!FH_CARRY) return k[0][i];
    FH_UNROLLED(e, FH_EVALUATIONS) x += fh_b[e] * k[e][i];
    return x;
}

#if FH_FACTORS
/* An implicit evaluation solves M (y - base) - S f(y, u) = 0, and its k is (y - base) / a_ee.
 * ode.py says what M, S and Newton's matrix W are. */
static const int fh_mass[] = FH_MASS;

/* `at` has the base, and `y` a guess. */
FH_INLINE void fh_evaluate_flow(int e, fh_vec *at, fh_vec *y, fh_table p, fh_vec *k,
                                fh_evaluation *record) {
    fh_vec h = fh_all(fh_a[e][e]), solved[FH_STATES];
    fh_solve_point(FH_VECTORS(at), FH_VECTORS(y), p, FH_VECTORS(&h), FH_VECTORS(solved));
    FH_UNROLLED(i, FH_STATES) {
        k[i] = (solved[i] - at[i]) * (1 / fh_a[e][e]);
        y[i] = solved[i];
    }
    if (!record) return;
    FH_UNROLLED(i, POINT) record->point[i] = i < FH_STATES ? y[i] : at[i];
    fh_f_jacobian(FH_VECTORS(record->point), p, FH_VECTORS(solved), FH_VECTORS(record->jacobian));
    fh_factor(FH_VECTORS(record->jacobian), FH_VECTORS(&h), FH_VECTORS(record->factors));
}

/* W dy = M dbase + S df/du du. `at` has the tangent of the base, and gets that of y. */
FH_INLINE void fh_tangent(int e, fh_evaluation *record, fh_vec *at, fh_vec *k) {
    fh_vec right[FH_STATES], y[FH_STATES];
    FH_UNROLLED(i, FH_STATES) right[i] = fh_mass[i] ? at[i] : ZERO;
    FH_SPARSE(n, FH_F_JACOBIAN) {
        const int *place = fh_f_jacobian_at[n];
        const double scale = fh_mass[place[0]] ? fh_a[e][e] : 1;
        if (place[1] >= FH_STATES)
            right[place[0]] += scale * record->jacobian[place[2]] * at[place[1]];
    }
    fh_divide(FH_VECTORS(record->factors), FH_VECTORS(right), FH_VECTORS(y));
    FH_UNROLLED(i, FH_STATES) {
        k[i] = (y[i] - at[i]) * (1 / fh_a[e][e]);
        at[i] = y[i];
    }
}

/* The transpose of that. `seed` has the adjoint of k, and gets f's; `back` gets the base's. */
FH_INLINE void fh_adjoint(int e, fh_evaluation *record, fh_vec *seed, fh_vec *back) {
    fh_vec solved[FH_STATES];
    FH_UNROLLED(i, FH_STATES) seed[i] *= 1 / fh_a[e][e];
    fh_divide_transposed(FH_VECTORS(record->factors), FH_VECTORS(seed), FH_VECTORS(solved));
    FH_UNROLLED(i, FH_STATES) {
        back[i] = (fh_mass[i] ? solved[i] : ZERO) - seed[i];
        seed[i] = fh_mass[i] ? fh_a[e][e] * solved[i] : solved[i];
    }
}
#else
/* An explicit evaluation, its tangent and its adjoint. */
FH_INLINE void fh_evaluate_flow(int e, fh_vec *at, fh_vec *y, fh_table p, fh_vec *k,
                                fh_evaluation *record) {
    if (!record) {
        fh_rate(FH_VECTORS(at), p, FH_VECTORS(k));
        return;
    }
    FH_UNROLLED(i, POINT) record->point[i] = at[i];
    fh_f_jacobian(FH_VECTORS(at), p, FH_VECTORS(k), FH_VECTORS(record->jacobian));
}

FH_INLINE void fh_tangent(int e, fh_evaluation *record, fh_vec *at, fh_vec *k) {
    FH_UNROLLED(i, FH_STATES) k[i] = -ZERO; /* Adding to -0 is nothing, so the compiler drops it. */
    FH_SPARSE(n, FH_F_JACOBIAN) {
        const int *place = fh_f_jacobian_at[n];
        if (FH_F_JACOBIAN <= FH_MOST_SPARSE && place[3]) k[place[0]] += at[place[1]];
        else k[place[0]] += record->jacobian[place[2]] * at[place[1]];
    }
}

FH_INLINE void fh_adjoint(int e, fh_evaluation *record, fh_vec *seed, fh_vec *back) {
    FH_UNROLLED(i, POINT) back[i] = ZERO;
    FH_UNROLLED(n, FH_F_JACOBIAN) {
        const int *place = fh_f_jacobian_at[n];
        back[place[1]] += record->jacobian[place[2]] * seed[place[0]];
    }
}
#endif

/* Move the states of `point` a step on. With `record`, keep each evaluation there. */
FH_INLINE void fh_integrate(const fh_solver *s, fh_vec *point, fh_table p, fh_evaluation *record) {
    fh_vec k[FH_EVALUATIONS][FH_STATES], at[POINT], y[FH_STATES];
    FH_UNROLLED(i, POINT) at[i] = point[i];
    FH_UNROLLED(i, FH_STATES) y[i] = point[i];
    FH_EACH(substep, FH_SUBSTEPS) {
        /* Not unrolled, so that there is one copy of f. */
        _Pragma("GCC unroll 1") FH_EACH(e, FH_EVALUATIONS) {
            fh_evaluate_flow(e, at, y, p, k[e], record);
            if (record) record++;
            FH_UNROLLED(next, FH_EVALUATIONS) if (next == e + 1)
                FH_UNROLLED(i, FH_STATES) at[i] = fh_evaluation_point(point[i], k, next, i);
        }
        FH_UNROLLED(i, FH_STATES) at[i] = point[i] = fh_substep_end(point[i], k, i);
    }
}

/* The derivative of the recorded step by one variable of its point, into `d`.
 * With `tangents`, keep there that of the curved variables at each evaluation. */
static void fh_differentiate(const fh_solver *s, int variable, fh_vec *d, fh_vec *tangents) {
    fh_evaluation *record = s->evaluations;
    fh_vec k[FH_EVALUATIONS][FH_STATES], at[POINT], x[FH_STATES];
    FH_UNROLLED(i, POINT) at[i] = fh_all(i == variable);
    FH_UNROLLED(i, FH_STATES) x[i] = at[i];
    FH_EACH(substep, FH_SUBSTEPS) {
        FH_UNROLLED(e, FH_EVALUATIONS) {
            FH_UNROLLED(i, FH_STATES) at[i] = fh_evaluation_point(x[i], k, e, i);
            fh_tangent(e, record++, at, k[e]);
            if (tangents) FH_UNROLLED(c, FH_CURVED) *tangents++ = at[fh_curved[c]];
        }
        FH_UNROLLED(i, FH_STATES) x[i] = fh_substep_end(x[i], k, i);
    }
    FH_UNROLLED(i, FH_STATES) d[i] = x[i];
}

/* Record at each evaluation the Hessian of (its share of `adjoint`) . f, by a backward sweep. */
static void fh_adjoint_sweep(const fh_solver *s, fh_vec *adjoint, fh_table p) {
    for (int substep = FH_SUBSTEPS - 1; substep >= 0; substep--) {
        fh_vec seeds[FH_EVALUATIONS][FH_STATES];
        FH_EACH(e, FH_EVALUATIONS) FH_UNROLLED(i, FH_STATES) seeds[e][i] = fh_b[e] * adjoint[i];
        _Pragma("GCC unroll 1") for (int e = FH_EVALUATIONS - 1; e >= 0; e--) {
            fh_evaluation *record = &s->evaluations[substep * FH_EVALUATIONS + e];
            fh_vec back[POINT];
            fh_adjoint(e, record, seeds[e], back);
            fh_f_hessian(FH_VECTORS(record->point), p, FH_VECTORS(seeds[e]),
                         FH_VECTORS(record->hessian));
            FH_UNROLLED(i, FH_STATES) adjoint[i] += back[i];
            FH_EACH(j, e) if (fh_a[e][j])
                FH_UNROLLED(i, FH_STATES) seeds[j][i] += fh_a[e][j] * back[i];
        }
    }
}

/* Row `variable` of the lower triangle of the Hessian of adjoint . step, into the table `to`.
 * The step is linear but for f, so that is the sum of tangent' hessian tangent over evaluations. */
static void fh_curvature_row(const fh_solver *s, int variable, fh_table to) {
    enum { LENGTH = EVALUATIONS * FH_CURVED };
    FH_EACH(e, EVALUATIONS) {
        const fh_vec *tangent = s->tangents + variable * LENGTH + e * FH_CURVED;
        fh_vec sum[FH_CURVED + 1];
        FH_UNROLLED(c, FH_CURVED) sum[c] = ZERO;
        FH_UNROLLED(n, FH_F_HESSIAN) {
            const int i = fh_f_hessian_at[n][0], j = fh_f_hessian_at[n][1];
            sum[i] += s->evaluations[e].hessian[n] * tangent[j];
            if (i != j) sum[j] += s->evaluations[e].hessian[n] * tangent[i];
        }
        FH_UNROLLED(c, FH_CURVED) s->hessian_tangents[e * FH_CURVED + c] = sum[c];
    }
    FH_EACH(other, variable + 1) {
        /* Several sums, since one would wait on the latency of each addition. */
        fh_vec sums[FH_EVALUATIONS] = {{0}}, total = ZERO;
        const fh_vec *tangent = s->tangents + other * LENGTH;
        FH_EACH(n, LENGTH / FH_EVALUATIONS) FH_UNROLLED(e, FH_EVALUATIONS)
            sums[e] +=
                tangent[n * FH_EVALUATIONS + e] * s->hessian_tangents[n * FH_EVALUATIONS + e];
        FH_UNROLLED(e, FH_EVALUATIONS) total += sums[e];
        *(fh_vec *)(to.data + (variable * (variable + 1) / 2 + other) * to.stride) = total;
    }
}
