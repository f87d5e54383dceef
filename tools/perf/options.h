/* The command line. */
#ifndef TUTTI_PERF_OPTIONS_H
#define TUTTI_PERF_OPTIONS_H

#include "catalog.h"

#define MAX_BUFFERS 64
#define MAX_COUNT ((size_t)1 << 40)
#define MAX_ITERATIONS ((size_t)10000000)
#define LARGE_COUNT 65536

typedef enum { MAPPING_NONE, MAPPING_LOCAL, MAPPING_GLOBAL } mapping_t;

typedef struct {
    const operation_t *operation; /* NULL only with --tune: all collectives */
    const datatype_t *datatype;
    ucc_reduction_op_t op;
    ucc_memory_type_t memory;
    const char *op_name, *memory_name;
    size_t first_count, last_count, factor;
    const char *generator;
    uint64_t seed;
    uint32_t root, root_shift;
    unsigned n_buffers, n_inputs;
    bool in_place, persistent, triggered;
    mapping_t mapping;

    size_t iterations[2], warmup[2]; /* below LARGE_COUNT, and from there */
    double seconds;                  /* for each size, in place of those, unless 0 */
    double lateness;
    bool streaming;
    const char *wait;

    bool check, overlap, baseline, kernels;
    const char *tune_file;
    bool bandwidth, percentiles, nanoseconds, json;
} options_t;

void options_parse(int argc, char **argv, options_t *options);
void options_check_team(const options_t *options, uint32_t team_size);

#endif
