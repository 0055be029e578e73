/* Elementary functions on GCC/Clang vectors, accurate to a few ulp.
 *
 * Everything is inlined and free of branches, since a call would end vectorising. The
 * polynomials are Chebyshev fits on the reduced ranges, evaluated by Estrin's scheme, whose
 * short dependency chains matter more here than its extra multiplications.
 */
#include <math.h>
#include <stdint.h>

/* The compiler's widest native vector. Any of these widths is correct on any CPU. */
#ifndef FH_LANES
#if defined(__AVX512F__)
#define FH_LANES 8
#elif defined(__AVX__)
#define FH_LANES 4
#else
#define FH_LANES 2
#endif
#endif

typedef double fh_vec __attribute__((vector_size(8 * FH_LANES)));
typedef double fh_unaligned __attribute__((vector_size(8 * FH_LANES), aligned(8), may_alias));
typedef uint64_t fh_mask __attribute__((vector_size(8 * FH_LANES)));

#define FH_INLINE static inline __attribute__((always_inline, unused))
#define FH_SIGN 0x8000000000000000u
/* Adding this rounds to an integer, and leaves that integer in the low bits. */
#define FH_ROUND 0x1.8p52
/* Up to here, multiples of the first two parts of pi/2 are exact. */
#define FH_LARGEST_ANGLE 1e5
#define FH_LN2_HIGH 0x1.62e42fefa4p-1
#define FH_LN2_LOW -0x1.8432a1b0e2634p-43

FH_INLINE fh_vec fh_all(double x) { return x - (fh_vec){0}; }
FH_INLINE fh_vec fh_keep(fh_mask m, fh_vec x) { return (fh_vec)(m & (fh_mask)x); }
FH_INLINE fh_vec fh_fabs(fh_vec x) { return (fh_vec)((fh_mask)x & ~FH_SIGN); }

#define fh_select(m, a, b) fh_blend((fh_mask)(m), a, b)
FH_INLINE fh_vec fh_blend(fh_mask m, fh_vec a, fh_vec b) {
    return (fh_vec)((m & (fh_mask)a) | (~m & (fh_mask)b));
}

FH_INLINE fh_vec fh_copysign(fh_vec x, fh_vec sign) {
    return (fh_vec)((fh_mask)fh_fabs(x) | ((fh_mask)sign & FH_SIGN));
}

FH_INLINE fh_vec fh_fmin(fh_vec a, fh_vec b) { return fh_select(b < a, b, fh_select(a != a, b, a)); }
FH_INLINE fh_vec fh_fmax(fh_vec a, fh_vec b) { return fh_select(b > a, b, fh_select(a != a, b, a)); }

FH_INLINE fh_vec fh_sign(fh_vec x) {
    return fh_select(fh_fabs(x) > 0.0, fh_copysign(fh_all(1), x), x);
}

FH_INLINE fh_vec fh_floor(fh_vec x) {
    fh_vec below = x;
    for (int lane = 0; lane < FH_LANES; lane++) below[lane] = __builtin_floor(x[lane]);
    return below;
}

FH_INLINE fh_vec fh_ceil(fh_vec x) { return -fh_floor(-x); }

FH_INLINE fh_vec fh_sqrt(fh_vec x) {
    fh_vec root = x;
    for (int lane = 0; lane < FH_LANES; lane++) root[lane] = __builtin_sqrt(x[lane]);
    return root;
}

typedef struct { fh_vec sin, cos; } fh_circle;

/* Right only for angles up to FH_LARGEST_ANGLE; the caller redoes the other lanes. */
FH_INLINE fh_circle fh_sincos(fh_vec x) {
    fh_vec shifted = x * 0x1.45f306dc9c883p-1 + FH_ROUND, turns = shifted - FH_ROUND;
    fh_vec r = x - turns * 0x1.921fb5444p+0 - turns * 0x1.68c234c4cp-39
               - turns * 0x1.98a2e03707345p-77;
    fh_vec z = r * r, z2 = z * z, z4 = z2 * z2;
    fh_vec sine = r + r * z * ((-0.16666666666666666 + z * 0.008333333333330946)
        + z2 * (-0.0001984126983675497 + z * 2.755731610068303e-06)
        + z4 * (-2.5051131455427946e-08 + z * 1.591810123027412e-10));
    fh_vec cosine = (1.0 - 0.5 * z) + z2 * ((0.041666666666666664 + z * -0.0013888888888887395)
        + z2 * (2.4801587298763433e-05 + z * -2.7557317270560326e-07)
        + z4 * (2.0876146024689747e-09 + z * -1.1382614868556325e-11));
    /* A quarter turn swaps the two and negates the cosine; a half turn negates both. */
    fh_mask quadrant = (fh_mask)shifted, odd = -(quadrant & 1);
    fh_mask change = (odd & ((fh_mask)sine ^ (fh_mask)cosine)) ^ (quadrant >> 1 << 63);
    return (fh_circle){
        (fh_vec)((fh_mask)sine ^ change), (fh_vec)((fh_mask)cosine ^ (quadrant << 63) ^ change),
    };
}

/* 2^k, from k + FH_ROUND. */
FH_INLINE fh_vec fh_power_of_two(fh_vec shifted) {
    return (fh_vec)(((fh_mask)shifted + 1023) << 52);
}

/* exp(x - k ln 2) - 1, for the k that brings the argument nearest to 0. */
FH_INLINE fh_vec fh_reduced_expm1(fh_vec x, fh_vec k) {
    fh_vec r = x - k * FH_LN2_HIGH - k * FH_LN2_LOW, r2 = r * r, r4 = r2 * r2;
    return r + r2 * (((0.5 + r * 0.1666666666666667)
            + r2 * (0.04166666666666667 + r * 0.00833333333332612))
        + r4 * (((0.0013888888888883737 + r * 0.00019841269874873975)
                + r2 * (2.480158732558584e-05 + r * 2.755725533255441e-06))
            + r4 * ((2.7557273594799413e-07 + r * 2.510524515390137e-08)
                + r2 * 2.0914707069612355e-09)));
}

FH_INLINE fh_vec fh_exp(fh_vec x) {
    x = fh_select(fh_fabs(x) > 750.0, fh_copysign(fh_all(750), x), x);
    fh_vec k = (x * 0x1.71547652b82fep+0 + FH_ROUND) - FH_ROUND;
    /* Two factors, so that overflow and gradual underflow come out right. */
    fh_vec half = 0.5 * k + FH_ROUND, rest = k - (half - FH_ROUND) + FH_ROUND;
    return (1.0 + fh_reduced_expm1(x, k)) * fh_power_of_two(half) * fh_power_of_two(rest);
}

FH_INLINE fh_vec fh_tanh(fh_vec x) {
    fh_vec twice = 2.0 * fh_select(fh_fabs(x) > 20.0, fh_all(20), fh_fabs(x));
    fh_vec shifted = twice * 0x1.71547652b82fep+0 + FH_ROUND, scale = fh_power_of_two(shifted);
    fh_vec grown = scale * fh_reduced_expm1(twice, shifted - FH_ROUND) + (scale - 1.0);
    return fh_copysign(grown / (grown + 2.0), x);
}

FH_INLINE fh_vec fh_log(fh_vec x) {
    fh_mask subnormal = (fh_mask)(x < 0x1p-1022);
    /* x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
    fh_mask root_half = (fh_mask)fh_all(0x1.6a09e667f3bcdp-1);
    fh_mask bits = (fh_mask)fh_blend(subnormal, x * 0x1p54, x) + ((fh_mask)fh_all(1) - root_half);
    fh_vec k = (fh_vec)((bits >> 52) | (fh_mask)fh_all(0x1p52)) - (0x1p52 + 1023)
               - fh_keep(subnormal, fh_all(54));
    fh_vec f = (fh_vec)((bits & 0xfffffffffffffu) + root_half) - 1.0;
    fh_vec s = f / (2.0 + f), z = s * s, z2 = z * z, half_square = 0.5 * f * f;
    fh_vec tail = z * (((0.666666666666667 + z * 0.3999999999989945)
            + z2 * (0.28571428626001427 + z * 0.22222211130560726))
        + z2 * z2 * ((0.18182889433757515 + z * 0.1533171134667299) + z2 * 0.1461657642164443));
    fh_vec y = k * FH_LN2_HIGH + (f - (half_square - (s * (half_square + tail) + k * FH_LN2_LOW)));
    y = fh_select(x < (double)INFINITY, y, x);
    return fh_select(x < 0.0, fh_all(NAN), fh_select(x == 0.0, fh_all(-INFINITY), y));
}

FH_INLINE fh_vec fh_atan(fh_vec x) {
    fh_vec a = fh_fabs(x);
    /* Turn by pi/2 or pi/4, to within pi/8 of zero. */
    fh_mask far = (fh_mask)(a > 2.414213562373095), past = (fh_mask)(a > 0.41421356237309503);
    fh_vec turn = fh_blend(far, fh_all(1), fh_keep(past, fh_all(0.5)));
    fh_vec r = fh_blend(far, fh_all(-1), a - fh_keep(past, fh_all(1)))
               / fh_blend(far, a, 1.0 + fh_keep(past, a));
    fh_vec z = r * r, z2 = z * z, z4 = z2 * z2;
    fh_vec tail = r * z * (((-0.3333333333333333 + z * 0.19999999999995513)
            + z2 * (-0.1428571428466518 + z * 0.11111111015146714))
        + z4 * (((-0.0909090457366906 + z * 0.07692183087342026)
                + z2 * (-0.06664509989818045 + z * 0.05858136251906146))
            + z4 * ((-0.05085383488842828 + z * 0.03922974453661215)
                + z2 * -0.019174543572021238)));
    return fh_copysign(turn * 0x1.921fb54442d18p+0 + (r + (tail + turn * 0x1.1a62633145c07p-54)), x);
}

/* Rarer functions go to the C library, lane by lane, for the `live` lanes only. */
static __attribute__((noinline, unused)) fh_vec
fh_each(double (*f)(double), fh_vec x, int64_t live) {
    for (int lane = 0; lane < FH_LANES && lane < live; lane++) x[lane] = f(x[lane]);
    return x;
}

static __attribute__((noinline, unused)) fh_vec
fh_each_pair(double (*f)(double, double), fh_vec x, fh_vec y, int64_t live) {
    for (int lane = 0; lane < FH_LANES && lane < live; lane++) x[lane] = f(x[lane], y[lane]);
    return x;
}
