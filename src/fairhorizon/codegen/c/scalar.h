/* Evaluate CasADi's own C for a function, column by column.
 *
 * Before this come CasADi's `fh_scalar` and the macros FH_INPUTS, FH_OUTPUTS, FH_SIZES (the rows of
 * each table), FH_ROWS (their sum) and FH_WORK_* (the sizes of CasADi's work arrays).
 */
FH_EXPORT void fh_evaluate(int64_t count, const fh_table *tables) {
    static const int sizes[] = FH_SIZES;
    const double *arguments[FH_WORK_ARGUMENTS + 1];
    double *results[FH_WORK_RESULTS + 1], values[FH_ROWS + 1], reals[FH_WORK_REALS + 1];
    casadi_int integers[FH_WORK_INTEGERS + 1];
    for (int64_t column = 0; column < count; column++) {
        double *next = values;
        FH_EACH(i, FH_INPUTS) {
            arguments[i] = next;
            FH_EACH(row, sizes[i]) *next++ = tables[i].data[row * tables[i].stride + column];
        }
        const double *value = next;
        FH_EACH(i, FH_OUTPUTS) results[i] = next, next += sizes[FH_INPUTS + i];
        const int failed = fh_scalar(arguments, results, integers, reals, 0);
        for (int i = FH_INPUTS; i < FH_INPUTS + FH_OUTPUTS; i++) FH_EACH(row, sizes[i])
            tables[i].data[row * tables[i].stride + column] = failed ? NAN : *value++;
    }
}
