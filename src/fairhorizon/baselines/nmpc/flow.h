/* RK4 with its first and second derivatives, for eight shooting stages at once, in SIMD lanes.
 *
 * Only the ODE is generated code: fh_evaluate gives its value and the nonzeros of its first and
 * second derivatives at a point (x, u, p). The chain rule is applied here, in loops, so the time to
 * compile depends neither on the substeps nor much on the number of states.
 *
 * Before this come FH_X, FH_U, FH_P (sizes), FH_SUBSTEPS, FH_H (their length), and the places of
 * the nonzeros: FH_FIRST as {rate, variable} and FH_SECOND as {rate, variable, variable}.
 */
#include <string.h>

#define FH_STAGES 8
#define FH_V (FH_X + FH_U)
#define FH_POINT (FH_V + FH_P)
#define FH_EACH(i, count) for (int i = 0; i < (count); i++)
#define FH_ONE_IF(condition) ((fh_block){0} + (double)(condition))
#define FH_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

typedef double fh_block __attribute__((vector_size(8 * FH_STAGES), aligned(8), may_alias));

static const int fh_first[][2] = {FH_FIRST}, fh_second[][3] = {FH_SECOND};
/* How far each evaluation looks ahead along the one before it, and its share of the step. */
static const double fh_ahead[] = {0, FH_H / 2, FH_H / 2, FH_H, 0};
static const double fh_share[] = {FH_H / 6, FH_H / 3, FH_H / 3, FH_H / 6};

/* One evaluation of the ODE. Here and below, d_ is a derivative by the first state and the input. */
typedef struct {
    fh_block first[FH_COUNT(fh_first)], second[FH_COUNT(fh_second)], d_point[FH_V][FH_V];
} fh_record;

typedef struct {
    fh_block point[FH_POINT], x[FH_X], rate[FH_X], sum[FH_X];
    fh_block d_x[FH_X][FH_V], d_rate[FH_X][FH_V], d_sum[FH_X][FH_V];
    fh_block adjoint[FH_X], curvature[FH_V][FH_V], hessian[FH_V][FH_V];
    fh_record records[4 * FH_SUBSTEPS];
} fh_work;

static void fh_read(fh_block *to, const double *from, int rows) {
    FH_EACH(row, rows) FH_EACH(stage, FH_STAGES) to[row][stage] = from[stage * rows + row];
}

static void fh_write(double *to, const fh_block *from, int rows) {
    if (to) FH_EACH(row, rows) FH_EACH(stage, FH_STAGES) to[stage * rows + row] = from[row][stage];
}

/* Carry the derivatives through evaluation `k` of a substep. */
static void fh_differentiate(fh_work *w, fh_record *r, int k) {
    FH_EACH(i, FH_X) FH_EACH(j, FH_V)
        r->d_point[i][j] = w->d_x[i][j] + fh_ahead[k] * w->d_rate[i][j];
    FH_EACH(i, FH_U) FH_EACH(j, FH_V) r->d_point[FH_X + i][j] = FH_ONE_IF(FH_X + i == j);
    memset(w->d_rate, 0, sizeof w->d_rate);
    FH_EACH(n, FH_COUNT(fh_first)) FH_EACH(j, FH_V)
        w->d_rate[fh_first[n][0]][j] += r->first[n] * r->d_point[fh_first[n][1]][j];
    FH_EACH(i, FH_X) FH_EACH(j, FH_V) w->d_sum[i][j] += fh_share[k] * w->d_rate[i][j];
}

/* Integrate from `points`, into w->sum and, if `derivatives` are wanted, w->d_sum. */
static void fh_forward(fh_work *w, const double *points, int derivatives) {
    fh_read(w->point, points, FH_POINT);
    memcpy(w->sum, w->point, sizeof w->sum);
    memset(w->rate, 0, sizeof w->rate);
    memset(w->d_rate, 0, sizeof w->d_rate);
    FH_EACH(i, FH_X) FH_EACH(j, FH_V) w->d_sum[i][j] = FH_ONE_IF(i == j);
    FH_EACH(substep, FH_SUBSTEPS) {
        memcpy(w->x, w->sum, sizeof w->x);
        if (derivatives) memcpy(w->d_x, w->d_sum, sizeof w->d_x);
        FH_EACH(k, 4) {
            fh_record *r = &w->records[4 * substep + k];
            const fh_table tables[] = {
                {(double *)w->point, FH_STAGES}, {(double *)w->rate, FH_STAGES},
                {(double *)r->first, FH_STAGES}, {(double *)r->second, FH_STAGES}};
            FH_EACH(i, FH_X) w->point[i] = w->x[i] + fh_ahead[k] * w->rate[i];
            fh_evaluate(FH_STAGES, tables);
            FH_EACH(i, FH_X) w->sum[i] += fh_share[k] * w->rate[i];
            if (derivatives) fh_differentiate(w, r, k);
        }
    }
}

/* Add an evaluation's part of the Hessian: d_point' (weights . second) d_point, lower triangle. */
static void fh_curve(fh_work *w, const fh_record *r, const fh_block *weights) {
    char curved[FH_V] = {0};
    memset(w->curvature, 0, sizeof w->curvature);
    FH_EACH(n, FH_COUNT(fh_second)) {
        const int *at = fh_second[n];
        const fh_block entry = weights[at[0]] * r->second[n];
        FH_EACH(j, FH_V) w->curvature[at[1]][j] += entry * r->d_point[at[2]][j];
        curved[at[1]] = 1;
    }
    FH_EACH(n, FH_V) if (curved[n]) FH_EACH(i, FH_V) FH_EACH(j, i + 1)
        w->hessian[i][j] += r->d_point[n][i] * w->curvature[n][j];
}

/* The Hessian of (multipliers . last state), by an adjoint sweep over the records. */
static void fh_backward(fh_work *w, const double *multipliers) {
    fh_read(w->adjoint, multipliers, FH_X);
    memset(w->hessian, 0, sizeof w->hessian);
    for (int substep = FH_SUBSTEPS - 1; substep >= 0; substep--) {
        fh_block at_end[FH_X], weights[FH_X], on_point[FH_V] = {{0}};
        memcpy(at_end, w->adjoint, sizeof at_end);
        for (int k = 3; k >= 0; k--) {
            const fh_record *r = &w->records[4 * substep + k];
            FH_EACH(i, FH_X) weights[i] = fh_share[k] * at_end[i] + fh_ahead[k + 1] * on_point[i];
            memset(on_point, 0, sizeof on_point);
            FH_EACH(n, FH_COUNT(fh_first))
                on_point[fh_first[n][1]] += r->first[n] * weights[fh_first[n][0]];
            FH_EACH(i, FH_X) w->adjoint[i] += on_point[i];
            fh_curve(w, r, weights);
        }
    }
    FH_EACH(i, FH_V) FH_EACH(j, i) w->hessian[j][i] = w->hessian[i][j];
}

/* CasADi's interface to an external function: the first `order` derivatives of the flow. */
static const casadi_int fh_shapes_in[][3] = {{FH_POINT, FH_STAGES, 1}, {FH_X, FH_STAGES, 1}};
static const casadi_int fh_shapes_out[][3] = {
    {FH_X, FH_STAGES, 1}, {FH_X * FH_V, FH_STAGES, 1}, {FH_V * FH_V, FH_STAGES, 1}};

static int fh_flow(const double **arguments, double **results, double *memory, int order) {
    fh_work *w = (fh_work *)(memory + -(uintptr_t)memory / 8 % FH_STAGES);
    fh_forward(w, arguments[0], order > 0);
    if (order > 1) fh_backward(w, arguments[1]);
    fh_write(results[0], w->sum, FH_X);
    if (order > 0) fh_write(results[1], (fh_block *)w->d_sum, FH_X * FH_V);
    if (order > 1) fh_write(results[2], (fh_block *)w->hessian, FH_V * FH_V);
    return 0;
}

#define FH_EXTERNAL(name, order)                                                                  \
    FH_EXPORT casadi_int name##_n_in(void) { return 1 + (order > 1); }                            \
    FH_EXPORT casadi_int name##_n_out(void) { return 1 + order; }                                 \
    FH_EXPORT const casadi_int *name##_sparsity_in(casadi_int i) { return fh_shapes_in[i]; }      \
    FH_EXPORT const casadi_int *name##_sparsity_out(casadi_int i) { return fh_shapes_out[i]; }    \
    FH_EXPORT int name##_work(casadi_int *in, casadi_int *out, casadi_int *iw, casadi_int *w) {   \
        *in = 2, *out = 3, *iw = 0, *w = sizeof(fh_work) / 8 + FH_STAGES;                         \
        return 0;                                                                                 \
    }                                                                                             \
    FH_EXPORT int name(const double **in, double **out, casadi_int *iw, double *w, int memory) {  \
        return fh_flow(in, out, w, order);                                                        \
    }

FH_EXTERNAL(fh_flow0, 0)
FH_EXTERNAL(fh_flow1, 1)
FH_EXTERNAL(fh_flow2, 2)
