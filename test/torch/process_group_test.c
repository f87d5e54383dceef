/* A PyTorch that was built with ProcessGroupUCC runs on this library unchanged. */
#include "torch/process_group.h"

#ifdef HAVE_CUDA
#include <cuda_runtime_api.h>
#endif

#define WIDE (UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT)
#define PIPELINED 24
#define POISONED (-1)

/* Element i of a tensor that is made from a seed is seed * STEP + i. */
#define STEP 1000003

static ucc_memory_type_t memory = UCC_MEMORY_TYPE_HOST;

/* ---- Tensors of int64 ---- */

static ucc_coll_buffer_info_t tensor_new(int64_t seed, size_t count)
{
    int64_t *values = test_alloc(count * sizeof *values);
    void *buffer = values;

    for (size_t i = 0; seed != POISONED && i < count; i++) {
        values[i] = seed * STEP + (int64_t)i;
    }
#ifdef HAVE_CUDA
    if (memory == UCC_MEMORY_TYPE_CUDA) {
        CHECK_EQ(cudaMalloc(&buffer, count * sizeof *values), cudaSuccess);
        CHECK_EQ(cudaMemcpy(buffer, values, count * sizeof *values, cudaMemcpyDefault),
                 cudaSuccess);
        CHECK_EQ(cudaStreamSynchronize(NULL), cudaSuccess);
        test_free(values);
    }
#endif
    return (ucc_coll_buffer_info_t){buffer, count, UCC_DT_INT64, memory};
}

/* Checks that element i is first + i * slope, and frees the tensor. */
static void tensor_expect_line(ucc_coll_buffer_info_t tensor, int64_t first, int64_t slope)
{
    int64_t *values = tensor.buffer;

#ifdef HAVE_CUDA
    if (memory == UCC_MEMORY_TYPE_CUDA) {
        size_t bytes = tensor.count * sizeof *values;
        values = test_alloc(bytes);
        CHECK_EQ(cudaMemcpy(values, tensor.buffer, bytes, cudaMemcpyDefault), cudaSuccess);
        CHECK_EQ(cudaFree(tensor.buffer), cudaSuccess);
    }
#endif
    for (size_t i = 0; i < tensor.count; i++) {
        CHECK_EQ(values[i], first + (int64_t)i * slope);
    }
    test_free(values);
}

static void tensor_expect(ucc_coll_buffer_info_t tensor, int64_t seed)
{
    tensor_expect_line(tensor, seed * STEP, 1);
}

/* The sum, from element `skipped` on, of tensors whose seeds are the ranks plus `seed`. */
static void tensor_expect_sum(ucc_coll_buffer_info_t tensor, int64_t ranks, int64_t seed,
                              int64_t skipped)
{
    tensor_expect_line(tensor, (ranks * seed + ranks * (ranks - 1) / 2) * STEP + ranks * skipped,
                       ranks);
}

static ucc_coll_buffer_info_t as_bytes(ucc_coll_buffer_info_t tensor)
{
    return (ucc_coll_buffer_info_t){tensor.buffer, tensor.count * sizeof(int64_t), UCC_DT_UINT8,
                                    memory};
}

/* A tensor for each rank, described by absolute addresses. */
typedef struct {
    ucc_coll_buffer_info_t tensors[GROUP_MAX_RANKS];
    uint64_t counts[GROUP_MAX_RANKS], addresses[GROUP_MAX_RANKS];
} list_t;

static ucc_coll_buffer_info_v_t list_info(list_t *list, int size)
{
    for (int rank = 0; rank < size; rank++) {
        list->counts[rank] = as_bytes(list->tensors[rank]).count;
        list->addresses[rank] = list->counts[rank] ? (uintptr_t)list->tensors[rank].buffer : 0;
    }
    return (ucc_coll_buffer_info_v_t){NULL, list->counts, list->addresses, UCC_DT_UINT8, memory};
}

/* ---- The operations ---- */

static void reductions(process_group_t *group, size_t count)
{
    ucc_coll_buffer_info_t tensors[PIPELINED];
    work_t works[PIPELINED];
    ucc_coll_args_t args;

    for (int i = 0; i < PIPELINED; i++) {
        tensors[i] = tensor_new(group->rank + i, count);
    }
    for (int i = 0; i < PIPELINED; i++) {
        args = group_args(group, i % 2 ? UCC_COLL_TYPE_REDUCE : UCC_COLL_TYPE_ALLREDUCE,
                          UCC_COLL_ARGS_FLAG_IN_PLACE);
        args.op = UCC_OP_SUM;
        args.src.info = args.dst.info = tensors[i];
        if (i % 2) {
            args.root = i / 2 % group->size;
        } else {
            args.src.info.buffer = NULL;
        }
        group_post(group, &args, ENGINE_COLLECTIVES, &works[i]);
    }
    CHECK_OK(group_wait(group, &works[PIPELINED - 1]));
    for (int i = 0; i < PIPELINED; i++) {
        CHECK_OK(group_wait(group, &works[i]));
        if (i % 2 && i / 2 % group->size != group->rank) {
            tensor_expect(tensors[i], group->rank + i);
        } else {
            tensor_expect_sum(tensors[i], group->size, i, 0);
        }
    }

    ucc_coll_buffer_info_t whole = tensor_new(group->rank, group->size * count);
    ucc_coll_buffer_info_t own = tensor_new(POISONED, count);
    args = group_args(group, UCC_COLL_TYPE_REDUCE_SCATTER, 0);
    args.op = UCC_OP_SUM;
    args.src.info = whole;
    args.dst.info = own;
    CHECK_OK(group_run(group, &args));
    tensor_expect(whole, group->rank);
    tensor_expect_sum(own, group->size, 0, group->rank * (int64_t)count);
}

/* The list forms of all_gather, gather and scatter. Rank r's tensor has count + r elements. */
static void one_list(process_group_t *group, ucc_coll_type_t type, size_t count, int root)
{
    bool scatters = type == UCC_COLL_TYPE_SCATTERV;
    int listed = type == UCC_COLL_TYPE_ALLGATHERV || group->rank == root ? group->size : 0;
    ucc_coll_buffer_info_t own = tensor_new(scatters ? POISONED : group->rank, count + group->rank);
    ucc_coll_args_t args = group_args(group, type, WIDE);
    list_t list;

    for (int rank = 0; rank < listed; rank++) {
        list.tensors[rank] = tensor_new(scatters ? rank : POISONED, count + rank);
    }
    *(scatters ? &args.dst.info : &args.src.info) = as_bytes(own);
    if (listed) {
        *(scatters ? &args.src.info_v : &args.dst.info_v) = list_info(&list, listed);
    }
    if (type != UCC_COLL_TYPE_ALLGATHERV) {
        args.root = root;
    }
    CHECK_OK(group_run(group, &args));
    tensor_expect(own, group->rank);
    for (int rank = 0; rank < listed; rank++) {
        tensor_expect(list.tensors[rank], rank);
    }
}

/* Some pairs are absent, as when sends and receives are coalesced. */
static void all_to_all_lists(process_group_t *group, size_t count)
{
    ucc_coll_args_t args = group_args(group, UCC_COLL_TYPE_ALLTOALLV, WIDE);
    list_t sent, received;
    int me = group->rank;

    for (int rank = 0; rank < group->size; rank++) {
        sent.tensors[rank] = tensor_new(10 * me + rank, (me + 2 * rank) % 3 * count);
        received.tensors[rank] = tensor_new(POISONED, (rank + 2 * me) % 3 * count);
    }
    args.src.info_v = list_info(&sent, group->size);
    args.dst.info_v = list_info(&received, group->size);
    CHECK_OK(group_run(group, &args));
    for (int rank = 0; rank < group->size; rank++) {
        tensor_expect(sent.tensors[rank], 10 * me + rank);
        tensor_expect(received.tensors[rank], 10 * rank + me);
    }
}

/* An even all_to_all_single in bytes, and a typed one that sends every block back. */
static void all_to_all_and_back(process_group_t *group, size_t count)
{
    ucc_coll_buffer_info_t first = tensor_new(group->rank, group->size * count);
    ucc_coll_buffer_info_t middle = tensor_new(POISONED, first.count);
    ucc_coll_buffer_info_t last = tensor_new(POISONED, first.count);
    ucc_coll_args_t args = group_args(group, UCC_COLL_TYPE_ALLTOALL, 0);
    uint32_t counts[GROUP_MAX_RANKS], offsets[GROUP_MAX_RANKS];

    args.src.info = as_bytes(first);
    args.dst.info = as_bytes(middle);
    CHECK_OK(group_run(group, &args));
    for (int rank = 0; rank < group->size; rank++) {
        counts[rank] = count;
        offsets[rank] = rank * count;
    }
    args = group_args(group, UCC_COLL_TYPE_ALLTOALLV,
                      UCC_COLL_ARGS_FLAG_CONTIG_SRC_BUFFER | UCC_COLL_ARGS_FLAG_CONTIG_DST_BUFFER);
    args.src.info_v = args.dst.info_v = (ucc_coll_buffer_info_v_t){
        middle.buffer, (ucc_count_t *)counts, (ucc_aint_t *)offsets, UCC_DT_INT64, memory};
    args.dst.info_v.buffer = last.buffer;
    CHECK_OK(group_run(group, &args));
    tensor_expect(first, group->rank);
    tensor_expect(last, group->rank);
    middle.count = count;
    tensor_expect_line(middle, group->rank * (int64_t)count, 1);
}

/* Two messages with one tag go round the ring, and a collective passes between them. */
static void messages(process_group_t *group, size_t count)
{
    int me = group->rank, next = (me + 1) % group->size,
        last = (me + group->size - 1) % group->size;
    ucc_coll_buffer_info_t sent[2], received[2], broadcast = tensor_new(me ? POISONED : 7, count);
    work_t sends[2], receives[2], broadcasting;
    ucc_coll_args_t args;

    for (int i = 0; i < 2; i++) {
        sent[i] = tensor_new(10 * me + i, count);
        received[i] = tensor_new(POISONED, count);
    }
    for (int i = 0; i < 2; i++) {
        args = group_message_args(group, sent[i], me, next, 0x12345);
        group_post(group, &args, ENGINE_SENDS, &sends[i]);
        if (i == me % 2) {
            args = group_args(group, UCC_COLL_TYPE_BCAST, 0);
            args.src.info = broadcast;
            args.root = 0;
            group_post(group, &args, ENGINE_COLLECTIVES, &broadcasting);
        }
        args = group_message_args(group, received[i], last, me, 0x12345);
        group_post(group, &args, ENGINE_RECEIVES, &receives[i]);
    }
    CHECK_OK(group_wait(group, &broadcasting));
    for (int i = 0; i < 2; i++) {
        CHECK_OK(group_wait(group, &sends[i]));
        CHECK_OK(group_wait(group, &receives[i]));
    }
    for (int i = 0; i < 2; i++) {
        tensor_expect(sent[i], 10 * me + i);
        tensor_expect(received[i], 10 * last + i);
    }
    tensor_expect(broadcast, 7);
}

static void every_operation(process_group_t *group)
{
    static const size_t counts[] = {1, 40003};

    for (size_t i = 0; i < TEST_LENGTH(counts); i++) {
        ucc_coll_args_t barrier = group_args(group, UCC_COLL_TYPE_BARRIER, 0);

        test_note("%d ranks, %zu elements", group->size, counts[i]);
        reductions(group, counts[i]);
        one_list(group, UCC_COLL_TYPE_ALLGATHERV, counts[i], 0);
        one_list(group, UCC_COLL_TYPE_GATHERV, counts[i], group->size - 1);
        one_list(group, UCC_COLL_TYPE_SCATTERV, counts[i], group->size / 2);
        all_to_all_lists(group, counts[i]);
        all_to_all_and_back(group, counts[i]);
        if (group->size > 1) {
            messages(group, counts[i]);
        }
        CHECK_OK(group_run(group, &barrier));
    }
}

/* ---- Jobs ---- */

static const char *run_job(test_job_t job, test_rank_fn *body)
{
    job.arg = test_shared(4 * sizeof(group_store_t));
    return test_spawn(&job, body);
}

/* The world, then ranks 2 and 0 in that order, and rank 1 alone. The world is destroyed first. */
static void world_and_subgroups(test_rank_t *self)
{
    group_store_t *stores = self->arg;
    process_group_t world, part;
    comm_t comm = {0};

    group_create(&world, &comm, &stores[0], self->rank, self->size);
    every_operation(&world);
    bool alone = self->rank == 1;
    group_create(&part, &comm, &stores[1 + alone], self->rank == 0, alone ? 1 : 2);
    group_destroy(&world);
    every_operation(&part);
    group_destroy(&part);
}

TEST(process_group_threads, run_every_operation)
{
    CHECK_STREQ(run_job((test_job_t){.ranks = 3}, world_and_subgroups), "");
}

#if defined(HAVE_UCX) || defined(HAVE_OFI)
TEST(process_group, spans_hosts)
{
    CHECK_STREQ(run_job((test_job_t){.ranks = 3, .hosts = 2}, world_and_subgroups), "");
}
#endif

static void *check_health(void *argument)
{
    test_rank_t *self = argument;
    process_group_t group;
    comm_t comm = {0};

    group_create(&group, &comm, (group_store_t *)self->arg + 3, self->rank, self->size);
    group_destroy(&group);
    return NULL;
}

static void time_out_after_health_check(test_rank_t *self)
{
    process_group_t group;
    comm_t comm = {0};
    pthread_t thread;

    CHECK_EQ(pthread_create(&thread, NULL, check_health, self), 0);
    pthread_join(thread, NULL);
    group_create(&group, &comm, self->arg, self->rank, self->size);
    if (self->rank == 0) {
        group.timeout = 0.1;
        ucc_coll_args_t args = group_args(&group, UCC_COLL_TYPE_BARRIER, 0);
        CHECK_STATUS(group_run(&group, &args), UCC_ERR_TIMED_OUT);
    }
    test_barrier();
    group_destroy(&group);
}

TEST(process_group_threads, time_out_and_tear_down)
{
    CHECK_CONTAINS(run_job((test_job_t){.ranks = 2}, time_out_after_health_check), "timed out");
}

static void on_streams(test_rank_t *self)
{
#ifdef HAVE_CUDA
    cudaStream_t streams[ENGINES];
    process_group_t group;
    comm_t comm = {0};

    for (int i = 0; i < ENGINES; i++) {
        if (cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking) != cudaSuccess) {
            test_skip_without_gpu();
        }
    }
    memory = UCC_MEMORY_TYPE_CUDA;
    group_create(&group, &comm, self->arg, self->rank, self->size);
    group_create_engines(&group, UCC_EE_CUDA_STREAM,
                         (void *[]){streams[0], streams[1], streams[2]});
    every_operation(&group);
    group_destroy(&group);
#else
    test_skip_without_gpu();
#endif
}

TEST(process_group, triggers_posts_on_cuda_streams)
{
    CHECK_STREQ(run_job((test_job_t){.ranks = 3}, on_streams), "");
}
