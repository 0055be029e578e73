/* The chain rule through the substeps, with a step of the horizon in each SIMD lane. dynamics.py
 * has the equations, and writes the macros and fh_moved, fh_jacobian and fh_hessian.
 *
 * Arrays that come and go have a row for each step. `work` has room for SUBSTEPS + 1 substeps. */
#include <string.h>

/* The row and column of each nonzero: of a substep's derivatives, and of a whole step's. */
static const int a_at[][2] = A_AT, h_at[][2] = H_AT;
static const int jacobian_at[][2] = JACOBIAN_AT, hessian_at[][2] = HESSIAN_AT;

/* Where a substep begins, what its implicit equations solve to, its A, and the T before it. */
typedef struct {
    fh_vec point[POINT], solutions[SOLUTIONS + 1], a[A_COUNT + 1], t[SIZE][SIZE];
} substep;

FH_EXPORT size_t fh_work_bytes(void) { return (SUBSTEPS + 1) * sizeof(substep); }

/* 0 for what is huge or NaN, as the derivative of sqrt is at 0. */
FH_INLINE fh_vec bounded(fh_vec x) { return fh_keep((fh_mask)(fh_fabs(x) < HUGE_VALUE), x); }

/* Element i of the rows from step k. Lanes past the horizon repeat its last step. */
FH_INLINE fh_vec get(const double *rows, int width, int i, int k, int steps) {
    fh_vec values = {0};
    FH_EACH(lane, FH_LANES)
        values[lane] = rows[(k + lane < steps ? k + lane : steps - 1) * width + i];
    return values;
}

FH_INLINE void put(double *rows, int width, int i, int k, int steps, fh_vec values) {
    FH_EACH(lane, FH_LANES) if (k + lane < steps) rows[(k + lane) * width + i] = values[lane];
}

FH_INLINE void add(fh_vec *restrict to, fh_vec factor, const fh_vec *restrict row) {
    FH_UNROLL(16, c, SIZE) to[c] += factor * row[c];
}

static void integrate(substep *work, const double *points, int k, int steps) {
    FH_EACH(i, POINT) work->point[i] = get(points, POINT, i, k, steps);
    FH_EACH(j, SUBSTEPS) {
        memcpy(work[j + 1].point, work[j].point, sizeof work->point);
        fh_moved(FH_VECTORS(work[j].point), FH_VECTORS(work[j + 1].point),
                 FH_VECTORS(work[j].solutions));
    }
}

/* Each A, and the first `products` of the T after them. */
static void differentiate(substep *work, int products) {
    FH_EACH(j, SUBSTEPS + 1) {
        memset(work[j].t, 0, sizeof work->t);
        for (int i = j ? STATES : 0; i < SIZE; i++) work[j].t[i][i] = fh_all(1);
    }
    FH_EACH(j, SUBSTEPS) {
        fh_jacobian(FH_VECTORS(work[j].point), FH_VECTORS(work[j].solutions), FH_VECTORS(work[j].a));
        FH_EACH(n, A_COUNT) {
            work[j].a[n] = bounded(work[j].a[n]);
            const int row = a_at[n][0], column = a_at[n][1];
            if (j == 0) work[1].t[row][column] = work[0].a[n]; /* The first T is the identity. */
            else if (j < products) add(work[j + 1].t[row], work[j].a[n], work[j].t[column]);
        }
    }
}

FH_EXPORT void fh_all_moved(substep *work, int steps, const double *points, double *moved) {
    for (int k = 0; k < steps; k += FH_LANES) {
        integrate(work, points, k, steps);
        FH_EACH(i, STATES) put(moved, STATES, i, k, steps, work[SUBSTEPS].point[i]);
    }
}

FH_EXPORT void fh_all_jacobians(substep *work, int steps, const double *points, double *nonzeros) {
    for (int k = 0; k < steps; k += FH_LANES) {
        integrate(work, points, k, steps);
        differentiate(work, SUBSTEPS);
        FH_EACH(n, JACOBIAN_COUNT) {
            const fh_vec value = work[SUBSTEPS].t[jacobian_at[n][0]][jacobian_at[n][1]];
            put(nonzeros, JACOBIAN_COUNT, n, k, steps, bounded(value));
        }
    }
}

FH_EXPORT void fh_all_hessians(substep *work, int steps, const double *points,
                               const double *adjoints, double *nonzeros) {
    for (int k = 0; k < steps; k += FH_LANES) {
        fh_vec adjoint[STATES], h[H_COUNT + 1], total[HESSIAN_COUNT + 1] = {{0}};
        integrate(work, points, k, steps);
        differentiate(work, SUBSTEPS - 1);
        FH_EACH(i, STATES) adjoint[i] = get(adjoints, STATES, i, k, steps);
        for (int j = SUBSTEPS - 1; j >= 0; j--) {
            fh_vec (*t)[SIZE] = work[j].t, (*ht)[SIZE] = work[SUBSTEPS].t; /* That one is spare. */
            fh_hessian(FH_VECTORS(work[j].point), FH_VECTORS(work[j].solutions),
                       FH_VECTORS(adjoint), FH_VECTORS(h));
            memset(ht, 0, sizeof work->t);
            if (j == 0) {
                FH_EACH(n, H_COUNT) ht[h_at[n][0]][h_at[n][1]] = bounded(h[n]);
                FH_EACH(n, HESSIAN_COUNT) total[n] += ht[hessian_at[n][0]][hessian_at[n][1]];
                break;
            }
            FH_EACH(n, H_COUNT) {
                const int row = h_at[n][0], column = h_at[n][1];
                add(ht[row], bounded(h[n]), t[column]);
                if (row != column) add(ht[column], bounded(h[n]), t[row]);
            }
            FH_EACH(n, HESSIAN_COUNT) FH_UNROLL(16, i, SIZE)
                total[n] += t[i][hessian_at[n][0]] * ht[i][hessian_at[n][1]];

            fh_vec earlier[SIZE] = {{0}};
            FH_EACH(n, A_COUNT) earlier[a_at[n][1]] += work[j].a[n] * adjoint[a_at[n][0]];
            memcpy(adjoint, earlier, sizeof adjoint);
        }
        FH_EACH(n, HESSIAN_COUNT) put(nonzeros, HESSIAN_COUNT, n, k, steps, bounded(total[n]));
    }
}

enum { INPUTS = SIZE - STATES, WIDTH = (SIZE + 3) / 4 * 4 }; /* Padded rows are vectorised. */

FH_INLINE void add_row(double *restrict to, double factor, const double *restrict row) {
    FH_UNROLL(8, j, WIDTH) to[j] += factor * row[j];
}

/* The LQR along these Jacobians, with unit weights on the scaled states and inputs. It fills
 * `gains`, for du = -gains dx. It returns the *growth*: the sum of the recursion's pivots and of
 * its last diagonal, which says how many digits it loses. That is NaN if it breaks down. */
FH_EXPORT double fh_lqr(int steps, const double *nonzeros, const double *sizes,
                        double (*gains)[INPUTS][STATES]) {
    double M[SIZE][WIDTH] = {{0}}, F[STATES][WIDTH] = {{0}}, inverse[STATES], growth = 0;
    FH_EACH(i, STATES) inverse[i] = 1 / sizes[i];
    for (int k = steps - 1; k >= 0; k--) {
        FH_EACH(n, JACOBIAN_COUNT) {
            const int i = jacobian_at[n][0], j = jacobian_at[n][1];
            F[i][j] = nonzeros[k * JACOBIAN_COUNT + n] * sizes[j] * inverse[i];
        }
        /* M = I + F' P F, for P in the last M's corner. Reading one triangle keeps it symmetric. */
        double PF[STATES][WIDTH] = {{0}};
        FH_EACH(i, STATES) FH_EACH(j, STATES) add_row(PF[i], i < j ? M[j][i] : M[i][j], F[j]);
        memset(M, 0, sizeof M);
        FH_EACH(i, SIZE) {
            FH_EACH(j, STATES) add_row(M[i], F[j][i], PF[j]);
            M[i][i] += 1;
        }
        /* Gauss-Jordan elimination of the inputs leaves P in the corner, and the gains below it. */
        for (int c = STATES; c < SIZE; c++) {
            if (!(M[c][c] > 0)) return NAN;
            growth += M[c][c];
            FH_EACH(i, SIZE) if (i != c) add_row(M[i], -M[i][c] / M[c][c], M[c]);
        }
        for (int c = STATES; c < SIZE; c++) FH_EACH(j, STATES)
            gains[k][c - STATES][j] = M[c][j] * inverse[j] * (sizes[c] / M[c][c]);
    }
    FH_EACH(i, STATES) growth += fabs(M[i][i]);
    return growth;
}
