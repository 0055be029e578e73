/* $method for $problem, exported by fairhorizon $version.
 * $settings
 *
 * x, the whole state, or your estimate of it where sensors measure only outputs:
$state_rows
 * u and previous_input:
$input_rows
 * parameters:
$parameter_rows
 */
#ifndef CONTROLLER_H
#define CONTROLLER_H

#include <stddef.h>

#define CONTROLLER_STATES $states
#define CONTROLLER_INPUTS $inputs
#define CONTROLLER_PARAMETERS $parameters

/* For a static array: controller_size() is at most this, whatever the CPU and the flags. */
#define CONTROLLER_MAX_SIZE $most_bytes

/* What controller_plan returns. With each of them, u is inside its bounds and rate limits. */
enum {
    CONTROLLER_OK,
    CONTROLLER_UNCONVERGED, /* the best input so far; for LQR, parameters that it was not designed for */
    CONTROLLER_INFEASIBLE,  /* the plan breaks a constraint, by the least that was found */
    CONTROLLER_FAILED       /* no finite plan, or an argument that is not finite: u goes to rest */
};

#ifdef __cplusplus
extern "C" {
#endif

/* The bytes of memory that the caller provides, aligned as a double. It need not be initialised.
 * All state is there, so each block is a controller of its own, and may have its own thread. */
size_t controller_size(void);

/* Call it before the first plan, to start afresh, and after the memory has been moved or copied. */
void controller_reset(void *memory);

/* Call it $period: it writes the input to apply into u, and returns a status.
 *
 * previous_input is the one applied last, or NULL for the inputs at rest. It may be u itself.
 * parameters is NULL for the problem's, whose signals then move on a step with each call. */
int controller_plan(void *memory, const double *x, const double *previous_input,
                    const double *parameters, double *u);

#ifdef __cplusplus
}
#endif

#endif
