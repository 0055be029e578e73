/* One step of a square-root extended Kalman filter. ekf.py has the equations.
 *
 * Before this come `fh_predict` and `fh_observe` of augmented.py, the struct `fh_filter` of ekf.py,
 * and the sizes FH_STATES, FH_SIZE (of z), FH_INPUTS, FH_PARAMETERS, FH_OUTPUTS and FH_PAD.
 */
#include <string.h>

#define N FH_SIZE
#define FH_ITERATIONS 8 /* of a correction, where an output is far from linear */
#define FH_HALVINGS 12  /* of a correction that leaves the model's domain */
#define FH_SURPRISE 6.0 /* deviations: noise gives such an innovation twice in 10^9 readings */
#define FH_PLAUSIBLE 2.0
#define FH_RESTARTS 6
#define FH_FAR_BETTER 0.1 /* the share of the misfit that a restart must get below */
#define FH_MOST_SPREAD 1e6 /* of the first: no unobserved, unstable mode grows past this */

/* An array of ekf.py's `_Row`, as a table with one column. */
#define FH_COLUMN(rows) ((fh_table){(double *)(rows), FH_PAD})

static double fh_dot(const double *a, const double *b, int count) {
    double sum = 0;
    FH_EACH(i, count) sum += a[i] * b[i];
    return sum;
}

static double fh_or(double value, double otherwise) { return isfinite(value) ? value : otherwise; }

static void fh_clip(double *z, double ends[2][N]) {
    FH_EACH(i, N) z[i] = z[i] < ends[0][i] ? ends[0][i] : z[i] > ends[1][i] ? ends[1][i] : z[i];
}

/* Linearise the outputs at z, whose algebraic states are solved for. Is the model defined there? */
static int fh_linearise(fh_filter *f, double *z) {
    FH_EACH(i, N) f->at[i].value = z[i];
    fh_observe(1, (fh_table[]){FH_COLUMN(f->at), FH_COLUMN(f->input), FH_COLUMN(f->parameters),
                               FH_COLUMN(f->x), FH_COLUMN(f->expected), FH_COLUMN(f->jacobian),
                               FH_COLUMN(f->periods), FH_COLUMN(f->defined)});
    FH_EACH(i, FH_STATES) z[i] = fh_or(f->x[i].value, z[i]);
    int defined = f->defined[0].value != 0;
    FH_EACH(k, FH_OUTPUTS) defined &= isfinite(f->expected[k].value) || !isfinite(f->y[k]);
    return defined;
}

/* Output k less what is expected, the short way round. Not finite if either is missing. */
static double fh_innovation(const fh_filter *f, int k) {
    const double difference = f->y[k] - f->expected[k].value, period = f->periods[k].value;
    return period > 0 ? difference - period * floor(difference / period + 0.5) : difference;
}

/* Fill h with row k of H, and g with S' h. Returns the variance of h z. */
static double fh_project(const fh_filter *f, int k, double *h, double *g) {
    FH_EACH(i, N) h[i] = fh_or(f->jacobian[k][i].value, 0), g[i] = 0;
    FH_EACH(i, N) if (h[i] != 0) FH_EACH(j, N) g[j] += h[i] * f->root[i][j];
    return fh_dot(g, g, N);
}

static void fh_forget(fh_filter *f) {
    FH_EACH(i, N) FH_EACH(j, N) f->root[i][j] = i == j ? f->spread[i] : 0;
}

static void fh_time_update(fh_filter *f) {
    FH_EACH(i, N) f->at[i].value = f->z[i];
    FH_EACH(i, FH_PARAMETERS) f->parameters[i].value = f->earlier_p[i];
    fh_predict(1, (fh_table[]){FH_COLUMN(f->at), FH_COLUMN(f->input), FH_COLUMN(f->parameters),
                               FH_COLUMN(f->x), FH_COLUMN(f->dynamics)});
    double sum = 0;
    FH_EACH(i, FH_STATES) sum += f->x[i].value;
    if (!isfinite(sum)) { /* The model says nothing, so stay here, as unsure as at first. */
        fh_forget(f);
        return;
    }
    FH_EACH(i, FH_STATES) f->z[i] = f->x[i].value;
    fh_clip(f->z, f->stops);

    memset(f->wide, 0, sizeof f->wide);
    FH_EACH(i, N) {
        double *row = f->wide[i];
        FH_EACH(k, N) {
            const double a = i < FH_STATES ? fh_or(f->dynamics[i][k].value, i == k) : i == k;
            if (a != 0) FH_EACH(j, N) row[j] += a * f->root[k][j];
        }
        const double size = sqrt(fh_dot(row, row, N)), most = FH_MOST_SPREAD * f->spread[i];
        if (most > 0 && !(size <= most)) FH_EACH(j, N) row[j] = fh_or(row[j] * (most / size), 0);
        row[N + i] = f->process[i];
    }
    /* Modified Gram-Schmidt on the rows of [A S, sqrt(Q)] leaves a triangular S. */
    memset(f->root, 0, sizeof f->root);
    FH_EACH(i, N) {
        const int length = N + i + 1;
        const double square = fh_dot(f->wide[i], f->wide[i], length), size = sqrt(square);
        if (!(square > 1e-290)) continue;
        f->root[i][i] = size;
        for (int k = i + 1; k < N; k++) {
            const double share = fh_dot(f->wide[k], f->wide[i], length) / square;
            f->root[k][i] = share * size;
            FH_EACH(j, length) f->wide[k][j] -= share * f->wide[i][j];
        }
    }
}

/* Readings that noise cannot explain show that the filter is too sure. Widen S until they are
 * plausible, but no row past its first spread. It takes two in a row, on the same side, so that a
 * sensor's single spike is not believed the more for being wild. Returns whether it widened. */
static int fh_widen(fh_filter *f) {
    double h[N], g[N], factor = 1;
    FH_EACH(k, FH_OUTPUTS) {
        const double v = fh_innovation(f, k), variance = fh_project(f, k, h, g);
        const double noise = f->sensor[k] * f->sensor[k];
        if (!isfinite(v)) continue;
        const double before = f->surprise[k];
        f->surprise[k] = v * v > FH_SURPRISE * FH_SURPRISE * (variance + noise) ? v : 0;
        if (before * f->surprise[k] > 0 && variance > 0)
            factor = fmax(factor, sqrt((v * v / (FH_PLAUSIBLE * FH_PLAUSIBLE) - noise) / variance));
    }
    if (factor > 1) FH_EACH(i, N) {
        const double size = sqrt(fh_dot(f->root[i], f->root[i], N));
        if (size > 0) FH_EACH(j, N) f->root[i][j] *= fmax(1, fmin(factor, f->spread[i] / size));
    }
    return factor > 1;
}

/* Potter's update of z and S by one output after another, with the outputs linearised at `point`.
 * `left` gets the innovations that this linearisation expects at the new z. */
static void fh_potter(fh_filter *f, const double *point, double *z, double *left) {
    double h[N], g[N];
    FH_EACH(k, FH_OUTPUTS) {
        double v = fh_innovation(f, k);
        const double noise = f->sensor[k], variance = fh_project(f, k, h, g) + noise * noise;
        if (!(isfinite(v) && isfinite(variance) && variance > 0)) continue;
        FH_EACH(i, N) v -= h[i] * (z[i] - point[i]);
        const double shrink = 1 / (1 + noise / sqrt(variance));
        FH_EACH(i, N) {
            const double gain = fh_dot(f->root[i], g, N) / variance;
            z[i] = fh_or(z[i] + gain * v, z[i]);
            FH_EACH(j, N) f->root[i][j] -= shrink * gain * g[j];
        }
    }
    fh_clip(z, f->stops);
    FH_EACH(k, FH_OUTPUTS) {
        left[k] = fh_innovation(f, k);
        FH_EACH(i, N) left[k] -= fh_or(f->jacobian[k][i].value, 0) * (z[i] - point[i]);
    }
}

/* Correct S, and move `point`, at which the outputs are linearised, to the corrected z. Returns the
 * misfit that is left: the most that a reading is off, as a multiple of its `gross` error. */
static double fh_correct(fh_filter *f, double *point) {
    double z[N], left[FH_OUTPUTS], misfit = 0;
    memcpy(f->prior_root, f->root, sizeof f->root);
    FH_EACH(iteration, FH_ITERATIONS) {
        memcpy(f->root, f->prior_root, sizeof f->root);
        memcpy(z, f->z, sizeof z);
        fh_potter(f, point, z, left);
        int defined = fh_linearise(f, z), linear = 1;
        if (!defined) fh_clip(z, f->limits), defined = fh_linearise(f, z), linear = 0;
        for (int halving = 0; !defined && halving < FH_HALVINGS; halving++) {
            FH_EACH(i, N) z[i] = (z[i] + point[i]) / 2;
            defined = fh_linearise(f, z);
        }
        if (!defined) return INFINITY;
        memcpy(point, z, sizeof z);
        FH_EACH(k, FH_OUTPUTS) linear &= !(fabs(fh_innovation(f, k) - left[k]) > f->sensor[k]);
        if (linear) break;
    }
    FH_EACH(k, FH_OUTPUTS) misfit = fmax(misfit, fh_or(fabs(fh_innovation(f, k)) / f->gross[k], 0));
    return misfit;
}

/* Those iterations can end at a state that does not explain the readings at all, as when two
 * bearings are taken opposite ways round. Try them again from other points about the first guess,
 * as unsure as at first. The points are a Kronecker sequence, which goes on from step to step. */
static void fh_restart(fh_filter *f, double *best, double misfit) {
    double point[N];
    memcpy(f->best_root, f->root, sizeof f->root);
    for (int restart = 0; restart < FH_RESTARTS && misfit > 1; restart++) {
        f->restarts++;
        FH_EACH(i, N) {
            const double share = 2 * fmod(f->restarts * sqrt(i + 2.3), 1) - 1;
            point[i] = f->first[i] + (i < FH_STATES) * share * f->spread[i];
        }
        fh_clip(point, f->stops), fh_forget(f);
        const double found = fh_linearise(f, point) ? fh_correct(f, point) : INFINITY;
        if (!(found < FH_FAR_BETTER * misfit)) continue;
        misfit = found;
        memcpy(best, point, sizeof point), memcpy(f->best_root, f->root, sizeof f->root);
    }
    memcpy(f->root, f->best_root, sizeof f->root);
}

static void fh_measurement_update(fh_filter *f) {
    double point[N];
    FH_EACH(i, FH_PARAMETERS) f->parameters[i].value = f->p[i];
    if (!fh_linearise(f, f->z)) fh_clip(f->z, f->limits), fh_linearise(f, f->z);
    const int doubtful = f->recovers && fh_widen(f);
    memcpy(point, f->z, sizeof point);
    const double misfit = fh_correct(f, point);
    if (doubtful && misfit > 1) fh_restart(f, point, misfit);
    FH_EACH(i, N) {
        const double low = f->turns[0][i], period = f->turns[1][i] - low;
        f->z[i] = period > 0 ? point[i] - period * floor((point[i] - low) / period) : point[i];
    }
}

/* From the estimate of the last step, or from the first guess, to that of this one. */
FH_EXPORT void fh_update(fh_filter *f, int moved) {
    FH_EACH(i, FH_INPUTS) f->input[i].value = f->u[i];
    if (moved) fh_time_update(f);
    fh_measurement_update(f);
}
