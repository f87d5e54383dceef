/* A latency-bandwidth model of an algorithm's time, from the very rounds that it would run. */
#ifndef TEST_ALGORITHMS_MODEL_H
#define TEST_ALGORITHMS_MODEL_H

#include "algorithms/walk.h"

/* Times are in microseconds. Every rank has one full-duplex link, and the fabric is never full. */
typedef struct {
    double latency;     /* of a message, whatever its size */
    double per_message; /* for which it occupies the link */
    double per_byte;
    double per_reduced_byte;
    size_t fragment_size;
    unsigned window;
} machine_t;

/* `shape` is as for walk_create; bytes is the vector, or one block. */
double model_time(const machine_t *machine, const algorithm_t *algorithm, shape_t shape,
                  size_t bytes);

#endif
