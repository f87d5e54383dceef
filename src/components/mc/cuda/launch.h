/* The one parameter of every kernel. Both the C side and the kernels include this. */
#pragma once

#include <stdint.h>

#define LAUNCH_THREADS 256
#define LAUNCH_PACK_BYTES 16 /* what a thread loads at a time */
#define LAUNCH_MAX_JOBS 16
#define LAUNCH_MAX_POINTERS 96

/* An mc_job_t. One row of the grid does it. */
typedef struct {
    uint64_t bytes;
    uint8_t first; /* in pointers: its sources, then its targets */
    uint8_t n_sources, n_targets;
    uint8_t aligned; /* all of them, to a pack */
} launch_job_t;

typedef struct {
    const volatile uint32_t *veto;
    uint64_t number; /* counts launches from 1 */
    uint32_t op, divisor;
    launch_job_t jobs[LAUNCH_MAX_JOBS];
    char *pointers[LAUNCH_MAX_POINTERS];
} launch_t;
