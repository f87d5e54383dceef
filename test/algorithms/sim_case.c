#include "algorithms/sim_case.h"
#include "algorithms/sides.h"
#include "algorithms/walk.h"

#define GAP 5
#define MAX_TICKS 50000000

typedef struct {
    tutti_coll_t coll;
    tutti_block_t blocks[2][SIM_MAX_RANKS];
    size_t starts[2]; /* of src and dst in the arena */
    size_t arena_bytes;
    char *arena, *want;
    tutti_task_t *task;
    ucc_status_t status;
} member_t;

static const ucc_dt_generic_t *const users_type = (const ucc_dt_generic_t *)&sim;

/* Sums words, or composes the maps x -> ax + b of a user's type. */
static ucc_status_t kernel(void *dst, const void *const *sources, unsigned n_sources, size_t count,
                           unsigned divisor, const tutti_reduction_t *reduction)
{
    size_t size = reduction->generic ? 12 : 4;
    for (size_t at = 0; at < count * size; at += size) {
        uint32_t sum[3] = {0, 0, 1};
        for (unsigned i = 0; i < n_sources; i++) {
            uint32_t next[3] = {0};
            memcpy(next, (const char *)sources[i] + at, size);
            sum[0] += next[0];
            sum[1] = sum[1] * (next[2] | 1) + next[1];
            sum[2] *= next[2] | 1;
        }
        sum[0] /= divisor;
        memcpy((char *)dst + at, sum, size);
    }
    return UCC_OK;
}

static size_t element_size(const sim_case_t *spec)
{
    return !tutti_coll_kind_in(spec->kind, TUTTI_COLLS_REDUCING) ? 1 : spec->users_type ? 12 : 4;
}

/* Of a rank's block number `block`, on either side. */
static size_t block_bytes(const sim_case_t *spec, tutti_rank_t rank, tutti_rank_t block)
{
    size_t count = spec->count;
    if (tutti_coll_kind_in(spec->kind, KINDS_VECTOR_FORMS)) {
        uint64_t pair = spec->kind == TUTTI_COLL_ALLTOALLV ? (rank + 1) * (block + 1) : block;
        uint64_t dice = tutti_hash_mix(spec->seed, pair);
        count = dice % 4 == 0 ? 0 : dice % 4 == 1 ? count : dice / 4 % (2 * count);
    }
    return count * element_size(spec);
}

static size_t lay_out_side(const sim_case_t *spec, member_t *member, buffer_t side, side_t has)
{
    tutti_rank_t rank = member->coll.rank;
    if (has != SIDE_BLOCKS) {
        return has == SIDE_NONE ? 0 : block_bytes(spec, rank, rank);
    }
    bool vector = tutti_coll_kind_in(spec->kind, KINDS_VECTOR_FORMS);
    bool scattered =
        vector && spec->kind != TUTTI_COLL_REDUCE_SCATTERV && tutti_hash_mix(spec->seed, rank) % 3;
    size_t end = 0;
    for (tutti_rank_t i = 0; i < spec->size; i++) {
        tutti_rank_t block = scattered ? spec->size - 1 - i : i;
        size_t bytes = block_bytes(spec, rank, block);
        bytes += side == BUFFER_DST && block == 0 && rank == spec->size - 1 ? spec->misjudged : 0;
        member->blocks[side][block] = (tutti_block_t){end, bytes};
        end += bytes + (scattered ? GAP : 0);
    }
    (side == BUFFER_SRC ? &member->coll.src : &member->coll.dst)->blocks =
        vector ? member->blocks[side] : NULL;
    return end;
}

static size_t total_bytes(const sim_case_t *spec)
{
    size_t total = 0;
    for (tutti_rank_t i = 0;
         i < (tutti_coll_kind_in(spec->kind, COLLS_ONE_VECTOR) ? 1 : spec->size); i++) {
        total += block_bytes(spec, i, i);
    }
    return tutti_coll_kind_in(spec->kind, TUTTI_COLLS_PAIRWISE_SIZES | TUTTI_COLLS_WITHOUT_DATA)
               ? 0
               : total;
}

/* The core stages these. */
static bool takes_only_host_memory(const sim_case_t *spec)
{
    bool is_bruck = spec->algorithm && strcmp(spec->algorithm, "bruck") == 0;
    return (spec->kind == TUTTI_COLL_ALLTOALLV && is_bruck) ||
           (tutti_coll_kind_in(spec->kind, TUTTI_COLLS_REDUCING) && total_bytes(spec) == 0);
}

static void member_create(const sim_case_t *spec, tutti_rank_t rank, member_t *member)
{
    tutti_coll_t *coll = &member->coll;
    bool has_data = !tutti_coll_kind_in(spec->kind, TUTTI_COLLS_WITHOUT_DATA);
    bool is_scan = tutti_coll_kind_in(spec->kind, TUTTI_COLLS_SCANS);
    side_t src = side_of(spec->kind, BUFFER_SRC, rank == spec->root);
    side_t dst = side_of(spec->kind, BUFFER_DST, rank == spec->root);
    *coll = (tutti_coll_t){
        .kind = spec->kind,
        .rank = rank,
        .size = spec->size,
        .root = spec->root,
        .bytes = has_data && spec->kind != TUTTI_COLL_ALLTOALLV ? block_bytes(spec, rank, rank) : 0,
        .element_size = element_size(spec),
        .in_place = (spec->in_place >> rank & 1) && src && dst && spec->kind != TUTTI_COLL_BCAST};
    coll->reduction = (tutti_reduction_t){.host_kernel = kernel,
                                          .generic = spec->users_type ? users_type : NULL,
                                          .divisor = spec->average && !is_scan ? spec->size : 1};
    size_t src_bytes = lay_out_side(spec, member, BUFFER_SRC, src);
    size_t dst_bytes = lay_out_side(spec, member, BUFFER_DST, dst);
    member->arena_bytes = src_bytes + dst_bytes + 3 * GAP;
    member->arena = walk_alloc(member->arena_bytes, 1);
    member->want = walk_alloc(member->arena_bytes, 1);

    bool shared = coll->in_place || spec->kind == TUTTI_COLL_BCAST;
    member->starts[BUFFER_SRC] =
        GAP + (shared && src == SIDE_OWN ? member->blocks[BUFFER_DST][rank].offset : 0);
    member->starts[BUFFER_DST] = GAP + (!shared           ? src_bytes + GAP
                                        : dst == SIDE_OWN ? member->blocks[BUFFER_SRC][rank].offset
                                                          : 0);
    bool device = spec->on_device >> rank & 1 && !takes_only_host_memory(spec);
    for (buffer_t side = BUFFER_SRC; side <= BUFFER_DST; side++) {
        tutti_coll_buffer_t *buffer = side == BUFFER_SRC ? &coll->src : &coll->dst;
        if ((side == BUFFER_SRC ? src : dst) != SIDE_NONE) {
            char *base = member->arena + member->starts[side];
            buffer->base = device ? device_flip(base) : base;
            buffer->memory = device ? SIM_DEVICE : TUTTI_MEMORY_HOST;
        }
    }
}

static size_t block_offset(const sim_case_t *spec, const member_t *member, buffer_t side,
                           tutti_rank_t block)
{
    bool many = side_of(spec->kind, side, member->coll.rank == spec->root) == SIDE_BLOCKS;
    return member->starts[side] + (many ? member->blocks[side][block].offset : 0);
}

static void expect_result(const sim_case_t *spec, const member_t *members, member_t *member)
{
    tutti_rank_t rank = member->coll.rank;
    side_t dst = side_of(spec->kind, BUFFER_DST, rank == spec->root);
    memcpy(member->want, member->arena, member->arena_bytes);
    const void *inputs[SIM_MAX_RANKS] = {0};
    for (tutti_rank_t i = 0; i < spec->size && dst != SIDE_NONE; i++) {
        inputs[i] = members[i].arena + block_offset(spec, &members[i], BUFFER_SRC, rank);
        if (dst == SIDE_BLOCKS && !spec->misjudged) {
            memcpy(member->want + block_offset(spec, member, BUFFER_DST, i), inputs[i],
                   block_bytes(spec, rank, i));
        }
    }
    char *result = member->want + member->starts[BUFFER_DST];
    tutti_rank_t n_inputs = inputs_of(spec->kind, rank, spec->size);
    CHECK(n_inputs <= spec->size && (dst == SIDE_NONE || inputs[spec->root]));
    if (dst != SIDE_NONE && tutti_coll_kind_in(spec->kind, TUTTI_COLLS_REDUCING) && n_inputs > 1) {
        const tutti_reduction_t *reduction = &member->coll.reduction;
        kernel(result, inputs, n_inputs, member->coll.bytes / element_size(spec),
               reduction->divisor, reduction);
    } else if (dst == SIDE_OWN || dst == SIDE_VECTOR) {
        memcpy(result, inputs[spec->root], member->coll.bytes);
    }
}

static void note_blocker(void *unused, const tutti_peer_t *peer)
{
    sim.blockers |= (uint64_t)1 << (peer->id - 1);
}

/* Returns whether the member has just finished. */
static bool member_step(const sim_case_t *spec, member_t *member, tutti_rank_t *n_started,
                        const member_t *root)
{
    tutti_task_t *task = member->task;
    if (member->status == UCC_OPERATION_INITIALIZED) {
        ++*n_started;
        member->status = task->offer->ops->start(task);
    } else if (member->status == UCC_INPROGRESS) {
        member->status = task->offer->ops->advance(task);
    } else {
        return false;
    }
    if (member->status != UCC_OK) {
        return false;
    }
    CHECK(*n_started == spec->size ||
          (spec->kind != TUTTI_COLL_BARRIER && (spec->kind != TUTTI_COLL_FANIN || member != root)));
    CHECK(spec->kind != TUTTI_COLL_FANOUT || root->status != UCC_OPERATION_INITIALIZED);
    CHECKF(spec->misjudged || memcmp(member->arena, member->want, member->arena_bytes) == 0,
           "rank %u has wrong bytes", member->coll.rank);
    memset(member->arena, 0, member->arena_bytes); /* the buffers are the caller's again */
    return true;
}

static ucc_status_t run_once(const sim_case_t *spec, member_t *members, unsigned post)
{
    for (member_t *member = members; member < members + spec->size; member++) {
        uint64_t word = tutti_hash_mix(tutti_hash_mix(spec->seed, post), member->coll.rank);
        for (size_t i = 0; i < member->arena_bytes; i++) {
            word = word * 6364136223846793005U + 1;
            member->arena[i] = (char)(word >> 56);
        }
        member->task->operation = post;
        member->status = UCC_OPERATION_INITIALIZED;
    }
    for (tutti_rank_t rank = 0; rank < spec->size; rank++) {
        expect_result(spec, members, &members[rank]);
    }
    tutti_rank_t n_started = 0, n_finished = 0;
    for (unsigned tick = 1; n_finished < spec->size; tick++) {
        CHECKF(tick < MAX_TICKS, "the collective hangs");
        member_t *member = &members[sim_random(spec->size)];
        if (!(spec->absent >> member->coll.rank & 1)) {
            n_finished += member_step(spec, member, &n_started, &members[spec->root]);
        }
        if (member->status < 0 || tick == spec->cancel_after) {
            return member->status < 0 ? member->status : UCC_ERR_TIMED_OUT;
        }
        for (uint64_t i = sim_random(6); i > 0; i--) {
            sim_transport_tick();
        }
        if (sim_random(2)) {
            sim_device_tick();
        }
    }
    return UCC_OK;
}

ucc_status_t sim_case_run(const sim_case_t *spec)
{
    test_note("%s %s %s of %u ranks, root %u, count %zu, seed %lu", spec->layer,
              tutti_coll_kind_names[spec->kind], spec->algorithm ? spec->algorithm : "by default",
              spec->size, spec->root, spec->count, spec->seed);
    member_t *members = walk_alloc(spec->size, sizeof(member_t));
    ucc_status_t status = UCC_OK;
    for (tutti_rank_t rank = 0; rank < spec->size && status == UCC_OK; rank++) {
        member_t *member = &members[rank];
        member_create(spec, rank, member);
        member->coll.total_bytes = total_bytes(spec);
        status = sim_task_create(spec->layer, spec->algorithm, &member->coll, &member->task);
        CHECKF(status != UCC_ERR_NOT_SUPPORTED || rank == 0, "rank %u declines alone", rank);
    }
    for (unsigned post = 0; post <= spec->reposts && status == UCC_OK; post++) {
        status = run_once(spec, members, post);
    }

    for (member_t *member = members; member < members + spec->size; member++) {
        if (member->status == UCC_INPROGRESS || member->status < 0) {
            member->task->offer->ops->blockers(member->task, note_blocker, NULL);
            member->task->offer->ops->cancel(member->task);
        }
    }
    CHECK_EQ(sim_transport_drop_all(), 0);
    CHECK(sim_device_is_idle());
    for (member_t *member = members; member < members + spec->size; member++) {
        if (member->task) {
            sim_task_destroy(member->task);
        }
        free(member->arena);
        free(member->want);
    }
    free(members);
    CHECK_EQ(sim.live_bytes, 0);
    return status;
}
