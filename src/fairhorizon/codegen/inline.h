/* What the functions that inline.py writes, and the C that calls them, have in common. */
#ifdef _WIN32
#define FH_EXPORT __declspec(dllexport)
#else
#define FH_EXPORT __attribute__((visibility("default")))
#endif

/* Row r, column c of a table is data[r * stride + c]. */
typedef struct { double *data; int64_t stride; } fh_table;

/* The `fh_evaluate` of a Kernel. */
typedef void (*fh_call)(int64_t count, const fh_table *tables);

/* An array of vectors, as a table with a column for each lane. */
#define FH_VECTORS(array) ((fh_table){(double *)(array), FH_LANES})

#define FH_EACH(i, count) for (int i = 0; i < (count); i++)

/* Loops of a constant length, unrolled so that their indices are constants and their arrays are
 * registers. The solver that uses these says how far, by FH_UNROLLING. */
#define FH_PRAGMA(text) _Pragma(#text)
#define FH_UNROLL(times, i, count) FH_PRAGMA(GCC unroll times) FH_EACH(i, count)
#define FH_UNROLLED(i, count) FH_UNROLL(32, i, count)
#define FH_SPARSE(i, count) FH_UNROLL(160, i, count)
#define FH_SMALL(i, count) FH_UNROLL(8, i, count)

/* Unlike fh_fmax and fh_fmin, these pass on NaN in `b`, and take one instruction less. */
FH_INLINE fh_vec fh_max(fh_vec a, fh_vec b) { return fh_select(a > b, a, b); }
FH_INLINE fh_vec fh_min(fh_vec a, fh_vec b) { return fh_select(a < b, a, b); }

FH_INLINE double fh_total(fh_vec x) {
    double total = x[0];
    FH_UNROLLED(lane, FH_LANES - 1) total += x[lane + 1];
    return total;
}

/* The largest lane, or NaN if one is. */
FH_INLINE double fh_largest(fh_vec x) {
    double largest = x[0];
    FH_UNROLLED(lane, FH_LANES) largest = x[lane] > largest || x[lane] != x[lane] ? x[lane] : largest;
    return largest;
}
