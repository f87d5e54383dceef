/* One operation at one size, as one rank sees it: its buffers and its arguments. */
#ifndef TUTTI_PERF_PROBLEM_H
#define TUTTI_PERF_PROBLEM_H

#include "traffic.h"

#define GUARD_BYTES 4096
#define POISON 0xa5

/* There are GUARD_BYTES of POISON on either side. */
typedef struct {
    char *base;
    size_t bytes;
} buffer_t;

/* The handles of one side's buffer. */
typedef struct {
    ucc_mem_map_mem_h own, *all;
} handles_t;

typedef struct {
    const options_t *options;
    unsigned traits;
    load_t load;
    uint32_t rank, size, root;
    size_t element_size;

    buffer_t buffers[MAX_BUFFERS + 1];
    unsigned n_buffers;
    /* Several only for reducedt and --inputs. They overlap where the operation is in place. */
    void *inputs[MAX_BUFFERS], *outputs[MAX_BUFFERS];
    unsigned n_inputs, n_outputs;
    size_t input_count, output_count;
    bool is_in_place;

    uint64_t *vectors; /* counts and displacements, of the source and then the destination */
    handles_t src_handles, dst_handles;
    ucc_coll_args_t args;
} problem_t;

/* Collective. The problem may run on any team with the same ranks, unless its buffers are mapped.
 */
problem_t *problem_create(const options_t *options, load_t load, ucc_team_h team);
void problem_destroy(problem_t *problem);

/* Collective. Fails, before any time is spent, if the buffers of some load cannot fit. */
void problem_require_room(const options_t *options, const traffic_t *traffic, ucc_team_h team);

void problem_shift_root(problem_t *problem);
bool problem_has_input(const problem_t *problem);
bool problem_has_output(const problem_t *problem);

size_t problem_count(const problem_t *problem, uint32_t sender, uint32_t receiver);
uint32_t problem_partner(const problem_t *problem);

/* The bytes that the bus bandwidth counts, which makes figures comparable across team sizes. */
double problem_bus_bytes(const problem_t *problem);

#endif
