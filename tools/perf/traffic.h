/* The sizes to measure: a series of counts, or for alltoallv of matrices of counts. */
#ifndef TUTTI_PERF_TRAFFIC_H
#define TUTTI_PERF_TRAFFIC_H

#include "options.h"

typedef struct {
    size_t count;           /* for each rank; of a matrix, the mean */
    const uint64_t *matrix; /* [sender * ranks + receiver], or NULL */
} load_t;

typedef struct {
    load_t *loads;
    size_t n_loads;
    size_t repeats; /* iterations of each, if the generator gives them */
    uint64_t *matrices;
} traffic_t;

traffic_t traffic_make(const options_t *options, uint32_t ranks);
void traffic_free(traffic_t *traffic);

#endif
