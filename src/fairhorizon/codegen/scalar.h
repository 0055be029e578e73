/* The tables that a kernel works on, and evaluation of one column by CasADi's own C.
 *
 * Before this come CasADi's `fh_function` and the macros FH_INPUTS, FH_OUTPUTS, FH_SIZES (rows of
 * each table), FH_ROWS (their sum) and FH_WORK_* (the sizes of CasADi's work arrays).
 */
#include <stdint.h>

#ifdef _WIN32
#define FH_EXPORT __declspec(dllexport)
#else
#define FH_EXPORT __attribute__((visibility("default")))
#endif

/* Row r, column c of a table is data[r * stride + c]. Inputs come first, then outputs. */
typedef struct { double *data; int64_t stride; } fh_table;

static void fh_column(const fh_table *tables, int64_t column) {
    static const int sizes[] = {FH_SIZES};
    const double *arguments[FH_WORK_ARGUMENTS + 1];
    double *results[FH_WORK_RESULTS + 1], values[FH_ROWS + 1], reals[FH_WORK_REALS + 1];
    casadi_int integers[FH_WORK_INTEGERS + 1];
    double *next = values;
    for (int i = 0; i < FH_INPUTS; i++) {
        arguments[i] = next;
        for (int row = 0; row < sizes[i]; row++)
            *next++ = tables[i].data[row * tables[i].stride + column];
    }
    double *value = next;
    for (int i = 0; i < FH_OUTPUTS; i++) {
        results[i] = next;
        next += sizes[FH_INPUTS + i];
    }
    int failed = fh_function(arguments, results, integers, reals, 0);
    for (int i = FH_INPUTS; i < FH_INPUTS + FH_OUTPUTS; i++)
        for (int row = 0; row < sizes[i]; row++)
            tables[i].data[row * tables[i].stride + column] = failed ? NAN : *value++;
}

#ifndef FH_BLOCKS
FH_EXPORT void fh_evaluate(int64_t count, const fh_table *tables) {
    for (int64_t column = 0; column < count; column++) fh_column(tables, column);
}
#endif
