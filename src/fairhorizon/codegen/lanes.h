/* Evaluate many columns in SIMD lanes.
 *
 * Before this come FH_BLOCKS generated bodies, of FH_LINES lines for each vector. fh_body<b>
 * evaluates b vectors, interleaved so that one's arithmetic hides the latency of the others'.
 * A body marks the lanes that met a huge angle.
 */

/* On a CPU with only 16 vector registers, a third block of a long body spills more than it hides. */
#if FH_BLOCKS > 2 && FH_LINES > 350 && !defined(__AVX512F__) && !defined(__aarch64__)
#undef FH_BLOCKS
#define FH_BLOCKS 2
#endif

static void (*const fh_bodies[])(const fh_table *, int64_t, int64_t, fh_mask *) = {
    fh_body1,
#if FH_BLOCKS > 1
    fh_body2,
#endif
#if FH_BLOCKS > 2
    fh_body3,
#endif
};

FH_EXPORT void fh_evaluate(int64_t count, const fh_table *tables) {
    for (int64_t first = 0; first < count;) {
        int64_t left = (count - first + FH_LANES - 1) / FH_LANES;
        /* A last vector on its own would run at the speed of its latency: share the rest evenly. */
        int64_t blocks = left <= FH_BLOCKS ? left : left < 2 * FH_BLOCKS ? (left + 1) / 2 : FH_BLOCKS;
        fh_mask huge[FH_BLOCKS], any = {0};
        uint64_t found = 0;
        fh_bodies[blocks - 1](tables, first, count - first, huge);
        for (int block = 0; block < blocks; block++) any |= huge[block];
        for (int lane = 0; lane < FH_LANES; lane++) found |= any[lane];
        if (found)
            for (int64_t lane = 0; lane < blocks * FH_LANES && first + lane < count; lane++)
                if (huge[lane / FH_LANES][lane % FH_LANES]) fh_column(tables, first + lane);
        first += blocks * FH_LANES;
    }
}
