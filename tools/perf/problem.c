#include "problem.h"

#include "memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

size_t problem_count(const problem_t *problem, uint32_t sender, uint32_t receiver)
{
    const load_t *load = &problem->load;
    return load->matrix ? load->matrix[(size_t)sender * problem->size + receiver] : load->count;
}

/* Half the team away, so that pairs cross hosts where ranks fill them in turn. */
uint32_t problem_partner(const problem_t *problem)
{
    return (problem->rank + problem->size / 2) % problem->size;
}

bool problem_has_input(const problem_t *problem)
{
    return !(problem->traits & OPERATION_FROM_ROOT) || problem->rank == problem->root;
}

bool problem_has_output(const problem_t *problem)
{
    return !(problem->traits & OPERATION_TO_ROOT) || problem->rank == problem->root;
}

static void count_elements(problem_t *problem)
{
    size_t size = problem->size, sent = 0, received = 0, own = problem->load.count;
    uint64_t *vectors = problem->vectors = allocate(4 * size, sizeof *vectors);

    for (uint32_t peer = 0; peer < size; peer++) {
        vectors[peer] = problem_count(problem, problem->rank, peer);
        vectors[size + peer] = sent;
        vectors[2 * size + peer] = problem_count(problem, peer, problem->rank);
        vectors[3 * size + peer] = received;
        sent += vectors[peer];
        received += vectors[2 * size + peer];
    }
    if (!problem->options->operation->coll_type && !(problem->traits & OPERATION_REDUCES)) {
        own = multiply(own, problem->options->n_buffers);
    }
    problem->input_count = problem->traits & OPERATION_SPLITS ? sent : own;
    problem->output_count = problem->traits & OPERATION_COLLECTS ? received : own;
}

static char *add_buffer(problem_t *problem, size_t count)
{
    size_t bytes = multiply(count, problem->element_size);
    char *base = (char *)memory_allocate(bytes + 2 * GUARD_BYTES) + GUARD_BYTES;

    memory_set(base - GUARD_BYTES, POISON, GUARD_BYTES);
    memory_set(base, 0, bytes); /* zeros stay zeros however often they are reduced in place */
    memory_set(base + bytes, POISON, GUARD_BYTES);
    problem->buffers[problem->n_buffers++] = (buffer_t){base, bytes};
    return base;
}

/* The smaller side is this rank's block of the larger. */
static void lay_out_in_place(problem_t *problem)
{
    size_t in = problem->input_count, out = problem->output_count;
    size_t own_offset = problem->rank * problem->load.count * problem->element_size;

    problem->n_outputs = problem->n_inputs;
    for (unsigned i = 0; i < problem->n_inputs; i++) {
        char *whole = add_buffer(problem, in > out ? in : out);
        problem->inputs[i] = whole + (in < out ? own_offset : 0);
        problem->outputs[i] = whole + (out < in ? own_offset : 0);
    }
}

static size_t room_for(const problem_t *problem, size_t count, bool is_used)
{
    return is_used || problem->options->root_shift ? count : 0;
}

static void lay_out_apart(problem_t *problem)
{
    size_t in = room_for(problem, problem->input_count, problem_has_input(problem));
    size_t out = room_for(problem, problem->output_count, problem_has_output(problem));
    char *strided = problem->traits & OPERATION_STRIDED
                        ? add_buffer(problem, multiply(in, problem->n_inputs))
                        : NULL;

    for (unsigned i = 0; i < problem->n_inputs; i++) {
        problem->inputs[i] =
            strided ? strided + i * in * problem->element_size : add_buffer(problem, in);
    }
    problem->outputs[0] = add_buffer(problem, out);
    problem->n_outputs = 1;
}

static void describe(problem_t *problem)
{
    const options_t *options = problem->options;
    ucc_coll_args_t *args = &problem->args;
    ucc_datatype_t type = options->datatype->type;
    size_t size = problem->size;
    bool is_rooted = problem->traits & (OPERATION_TO_ROOT | OPERATION_FROM_ROOT);
    bool in_place = options->in_place && (!is_rooted || problem->rank == problem->root) &&
                    args->coll_type != UCC_COLL_TYPE_BCAST;

    args->root = problem->root;
    args->flags &= ~(uint64_t)UCC_COLL_ARGS_FLAG_IN_PLACE;
    args->flags |= in_place ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0;
    args->src.info =
        (ucc_coll_buffer_info_t){problem->inputs[0], problem->input_count, type, options->memory};
    args->dst.info =
        (ucc_coll_buffer_info_t){problem->outputs[0], problem->output_count, type, options->memory};
    if (in_place && problem->traits & OPERATION_REDUCES) {
        args->dst.info = args->src.info;
    }
    if (problem->traits & OPERATION_SRC_VECTOR) {
        args->src.info_v =
            (ucc_coll_buffer_info_v_t){args->src.info.buffer, problem->vectors,
                                       problem->vectors + size, type, options->memory};
    }
    if (problem->traits & OPERATION_DST_VECTOR) {
        args->dst.info_v =
            (ucc_coll_buffer_info_v_t){args->dst.info.buffer, problem->vectors + 2 * size,
                                       problem->vectors + 3 * size, type, options->memory};
    }
}

static handles_t map_buffer(const problem_t *problem, const buffer_t *buffer, ucc_team_h team)
{
    ucc_context_h context = uccx_team_context(team);
    ucc_mem_map_t segment = {buffer->base, buffer->bytes + GUARD_BYTES};
    ucc_mem_map_params_t params = {&segment, 1};
    handles_t handles = {0};
    size_t bytes;

    require(ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &params, &bytes, &handles.own),
            "mapping a buffer");
    if (problem->options->mapping == MAPPING_LOCAL) {
        return handles;
    }
    double longest = (double)bytes;
    team_reduce(team, &longest, 1, UCC_OP_MAX);
    size_t stride = (size_t)longest;
    char *own = memcpy(allocate(1, stride), handles.own, bytes);
    char *all = allocate(problem->size, stride);
    team_allgather(team, own, all, stride);
    handles.all = allocate(problem->size, sizeof *handles.all);
    for (uint32_t rank = 0; rank < problem->size; rank++) {
        handles.all[rank] = memcpy(allocate(1, stride), all + rank * stride, stride);
        bytes = stride;
        require(ucc_mem_map(context, UCC_MEM_MAP_MODE_IMPORT, &params, &bytes, &handles.all[rank]),
                "importing a mapping");
    }
    free(all);
    free(own);
    return handles;
}

static void unmap_buffer(const problem_t *problem, handles_t *handles)
{
    for (uint32_t rank = 0; handles->all && rank < problem->size; rank++) {
        require(ucc_mem_unmap(&handles->all[rank]), "unmapping a buffer");
    }
    free(handles->all);
    if (handles->own) {
        require(ucc_mem_unmap(&handles->own), "unmapping a buffer");
    }
}

static void map_buffers(problem_t *problem, ucc_team_h team)
{
    ucc_coll_args_t *args = &problem->args;

    problem->src_handles = map_buffer(problem, &problem->buffers[0], team);
    problem->dst_handles = map_buffer(problem, &problem->buffers[problem->n_buffers - 1], team);
    args->mask |= UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH | UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH;
    if (problem->options->mapping == MAPPING_LOCAL) {
        args->src_memh.local_memh = problem->src_handles.own;
        args->dst_memh.local_memh = problem->dst_handles.own;
    } else {
        args->flags |= UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS | UCC_COLL_ARGS_FLAG_SRC_MEMH_GLOBAL |
                       UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL;
        args->src_memh.global_memh = problem->src_handles.all;
        args->dst_memh.global_memh = problem->dst_handles.all;
    }
}

/* All but the buffers. */
static problem_t *sketch(const options_t *options, load_t load, ucc_team_h team)
{
    const operation_t *operation = options->operation;
    problem_t *problem = allocate(1, sizeof *problem);
    bool is_local_reduction = !operation->coll_type && operation->traits & OPERATION_REDUCES;

    *problem = (problem_t){
        .options = options,
        .traits = operation->traits,
        .load = load,
        .rank = uccx_team_rank(team),
        .size = uccx_team_size(team),
        .root = options->root,
        .element_size = options->datatype->size,
        .n_inputs = is_local_reduction  ? options->n_buffers
                    : options->n_inputs ? options->n_inputs
                                        : 1,
        .is_in_place = options->in_place || operation->coll_type == UCC_COLL_TYPE_BCAST,
        .args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                 .coll_type = operation->coll_type,
                 .op = options->op,
                 .flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT |
                          (options->persistent ? UCC_COLL_ARGS_FLAG_PERSISTENT : 0)},
    };
    count_elements(problem);
    return problem;
}

void problem_require_room(const options_t *options, const traffic_t *traffic, ucc_team_h team)
{
    double most = 0;

    for (size_t i = 0; i < traffic->n_loads; i++) {
        problem_t *problem = sketch(options, traffic->loads[i], team);
        double in = (double)room_for(problem, problem->input_count, problem_has_input(problem));
        double out = (double)room_for(problem, problem->output_count, problem_has_output(problem));
        in *= problem->n_inputs;
        most = fmax(most, problem->is_in_place ? fmax(in, out) : in + out);
        problem_destroy(problem);
    }
    memory_require_room(most * (double)options->datatype->size, team);
}

problem_t *problem_create(const options_t *options, load_t load, ucc_team_h team)
{
    problem_t *problem = sketch(options, load, team);

    if (problem->is_in_place) {
        lay_out_in_place(problem);
    } else {
        lay_out_apart(problem);
    }
    describe(problem);
    if (options->mapping != MAPPING_NONE) {
        map_buffers(problem, team);
    }
    return problem;
}

void problem_destroy(problem_t *problem)
{
    unmap_buffer(problem, &problem->dst_handles);
    unmap_buffer(problem, &problem->src_handles);
    for (unsigned i = 0; i < problem->n_buffers; i++) {
        const buffer_t *buffer = &problem->buffers[i];
        memory_free(buffer->base - GUARD_BYTES, buffer->bytes + 2 * GUARD_BYTES);
    }
    free(problem->vectors);
    free(problem);
}

void problem_shift_root(problem_t *problem)
{
    if (problem->options->root_shift &&
        problem->traits & (OPERATION_TO_ROOT | OPERATION_FROM_ROOT)) {
        problem->root = (problem->root + problem->options->root_shift) % problem->size;
        describe(problem);
    }
}

double problem_bus_bytes(const problem_t *problem)
{
    double block = (double)problem->load.count * (double)problem->element_size;
    double others = problem->size - 1;

    if (problem->traits & OPERATION_LOCAL) { /* all that is read and written */
        return (double)(problem->n_inputs + 1) * (double)problem->input_count *
               (double)problem->element_size;
    }
    if (problem->traits & OPERATION_EXCHANGE) { /* in each direction */
        return block * problem->options->n_buffers;
    }
    if (problem->traits & (OPERATION_SPLITS | OPERATION_COLLECTS)) {
        return block * others;
    }
    return problem->args.coll_type == UCC_COLL_TYPE_ALLREDUCE ? 2 * block * others / problem->size
                                                              : block;
}
