/* Memory handles, context segments, and the one-sided forms of alltoall. */
#include "harness/harness.h"

#include <ucc/api/uccx.h>

#define RANKS 3
#define BLOCK 5000
#define WORDS (RANKS * (BLOCK + 2 * RANKS))
#define UNTOUCHED (-1)

typedef struct {
    bool by_handle; /* or else by the context's segments */
    bool one_sided; /* how the library is expected to read the displacements */
    bool overruns;
} plan_t;

typedef struct {
    int32_t src[WORDS];
    long work[8];
    int32_t dst[WORDS];
} heap_t;

static int32_t value(int from, int to, int post, size_t index)
{
    return (int32_t)index * 100 + post * 25 + from * 5 + to;
}

/* One pair sends nothing. No block's place at its receiver equals that of the reverse block. */
static uint32_t count_of(int from, int to)
{
    return from == 2 && to == 0 ? 0 : BLOCK + from + to;
}

static uint32_t place_of(int from, int to)
{
    return (from + 2 * to + 1) % RANKS * (BLOCK + 2 * RANKS);
}

static void exchange_handles(ucc_context_h context, heap_t *heap, ucc_mem_map_mem_h handles[RANKS])
{
    ucc_mem_map_params_t params = {&(ucc_mem_map_t){heap, sizeof *heap}, 1};
    ucc_mem_map_mem_h own;
    size_t bytes = 0;

    CHECK_OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &params, &bytes, &own));
    char *all = test_alloc(RANKS * bytes);
    test_allgather(own, all, bytes);
    for (int rank = 0; rank < RANKS; rank++) {
        size_t size = bytes;
        CHECK((handles[rank] = malloc(bytes)));
        memcpy(handles[rank], all + rank * bytes, bytes);
        CHECK_OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_IMPORT, NULL, &size, &handles[rank]));
        CHECK_EQ(size, 0);
    }
    test_free(all);
    CHECK_OK(ucc_mem_unmap(&own));
    CHECK(!own);
}

static ucc_context_h context_with_segments(const test_rank_t *self, ucc_mem_map_params_t segments,
                                           ucc_status_t expected)
{
    ucc_context_params_t params = {
        .mask = UCC_CONTEXT_PARAM_FIELD_OOB | UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS,
        .oob = self->oob,
        .mem_params = segments,
    };
    ucc_context_config_h config;
    ucc_context_h context = NULL;

    CHECK_OK(ucc_context_config_read(self->lib, NULL, &config));
    CHECK_STATUS(ucc_context_create(self->lib, &params, config, &context), expected);
    ucc_context_config_release(config);
    return context;
}

static void check_alltoall(const test_rank_t *self, heap_t *heap, ucc_coll_args_t args)
{
    for (int i = 0; i < RANKS * BLOCK; i++) {
        heap->src[i] = value(self->rank, i / BLOCK, 0, i % BLOCK);
    }
    args.coll_type = UCC_COLL_TYPE_ALLTOALL;
    args.src.info = args.dst.info =
        (ucc_coll_buffer_info_t){heap->src, RANKS * BLOCK, UCC_DT_INT32, UCC_MEMORY_TYPE_UNKNOWN};
    args.dst.info.buffer = heap->dst;
    CHECK_OK(test_collective(self, &args));
    for (int i = 0; i < RANKS * BLOCK; i++) {
        CHECK_EQ(heap->dst[i], value(i / BLOCK, self->rank, 0, i % BLOCK));
    }
}

static void post_and_check(const test_rank_t *self, heap_t *heap, ucc_coll_req_h request, int post)
{
    static int32_t expected[WORDS];

    for (int i = 0; i < WORDS; i++) {
        heap->src[i] = value(self->rank, i / (WORDS / RANKS), post, i % (WORDS / RANKS));
        heap->dst[i] = expected[i] = UNTOUCHED;
    }
    for (int from = 0; from < RANKS; from++) {
        for (size_t i = 0; i < count_of(from, self->rank); i++) {
            expected[place_of(from, self->rank) + i] = value(from, self->rank, post, i);
        }
    }
    CHECK_OK(ucc_collective_post(request));
    CHECK_OK(test_wait(self->context, request));
    for (int i = 0; i < WORDS; i++) {
        CHECK_EQ(heap->dst[i], expected[i]);
    }
}

/* dst is in int16, so that its displacements are not in the elements of src. */
static void check_alltoallv(const test_rank_t *self, heap_t *heap, ucc_coll_args_t args)
{
    const plan_t *plan = self->arg;
    uint32_t sent[RANKS], offsets[RANKS], received[RANKS], places[RANKS];
    ucc_coll_req_h request;

    for (int peer = 0; peer < RANKS; peer++) {
        sent[peer] = count_of(self->rank, peer);
        offsets[peer] = peer * (WORDS / RANKS);
        received[peer] = 2 * count_of(peer, self->rank);
        places[peer] =
            2 * (plan->one_sided ? place_of(self->rank, peer) : place_of(peer, self->rank));
    }
    places[1] = plan->overruns && self->rank == 0 ? 2 * (WORDS - sent[1] + 1) : places[1];
    args.coll_type = UCC_COLL_TYPE_ALLTOALLV;
    args.src.info_v = (ucc_coll_buffer_info_v_t){
        heap->src, (ucc_count_t *)sent, (ucc_aint_t *)offsets, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
    args.dst.info_v =
        (ucc_coll_buffer_info_v_t){heap->dst, plan->one_sided ? NULL : (ucc_count_t *)received,
                                   (ucc_aint_t *)places, UCC_DT_INT16, UCC_MEMORY_TYPE_UNKNOWN};
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    test_barrier();
    if (plan->overruns) {
        ucc_status_t status = ucc_collective_post(request);
        CHECK((status == UCC_OK ? test_wait(self->context, request) : status) < 0);
    } else {
        post_and_check(self, heap, request, 0);
        post_and_check(self, heap, request, 1);
    }
    CHECK_OK(ucc_collective_finalize(request));
    if (plan->one_sided && !plan->overruns) {
        args.dst.info_v.buffer = places;
        CHECK_STATUS(ucc_collective_init(&args, &request, self->team), UCC_ERR_INVALID_PARAM);
        CHECK_CONTAINS(uccx_last_error(), "to lie in mapped memory");
    }
}

static void exchange_mapped(test_rank_t *self)
{
    const plan_t *plan = self->arg;
    heap_t *heap = memset(test_alloc(sizeof *heap), 0, sizeof *heap);
    ucc_mem_map_t segments[] = {{self, sizeof *self}, {heap, sizeof *heap}};
    ucc_context_attr_t attr = {.mask = UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE};
    ucc_mem_map_mem_h handles[RANKS];
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS | UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER,
        .flags = UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS | UCC_COLL_ARGS_FLAG_PERSISTENT,
        .global_work_buffer = heap->work,
    };

    self->lib = test_lib_create(UCC_THREAD_SINGLE);
    self->context = context_with_segments(
        self, (ucc_mem_map_params_t){segments, plan->by_handle ? 0 : 2}, UCC_OK);
    memset(segments, 0, sizeof segments);
    self->team = test_team_from_oob(self->context, self->oob);
    CHECK_OK(ucc_context_get_attr(self->context, &attr));
    CHECK(attr.global_work_buffer_size > 0 &&
          attr.global_work_buffer_size <= TEST_LENGTH(heap->work));
    exchange_handles(self->context, heap, handles);
    if (plan->by_handle) {
        args.mask |= UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH | UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH;
        args.flags |= UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL;
        args.src_memh.local_memh = handles[self->rank];
        args.dst_memh.global_memh = handles;
    }
    check_alltoall(self, heap, args);
    check_alltoallv(self, heap, args);
    for (size_t i = 0; i < TEST_LENGTH(heap->work); i++) {
        CHECK_EQ(heap->work[i], 0);
    }
    for (int rank = 0; rank < RANKS; rank++) {
        CHECK_OK(ucc_mem_unmap(&handles[rank]));
    }
    test_team_destroy(self->context, self->team);
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(self->lib));
    test_free(heap);
}

static const char *run_plan(plan_t plan, const char *setting, int hosts)
{
    test_job_t job = {.ranks = RANKS, .env = {setting}, .arg = &plan, .hosts = hosts};
    return test_spawn(&job, exchange_mapped);
}

TEST(mem_map, mapped_buffers_are_only_hints_by_default)
{
    CHECK_STREQ(run_plan((plan_t){0}, NULL, 0), "");
    CHECK_STREQ(run_plan((plan_t){.by_handle = true}, "UCC_TUNE=alltoall:@onesided", 0), "");
}

TEST(mem_map, one_sided_senders_choose_the_place)
{
    run_plan((plan_t){.one_sided = true}, "UCC_TL_UCP_TUNE=alltoallv:0-inf:@onesided", 0);
    run_plan((plan_t){.one_sided = true, .by_handle = true}, "UCC_TUNE=@onesided", 0);
#if defined(HAVE_UCX) || defined(HAVE_OFI)
    run_plan((plan_t){.one_sided = true}, "UCC_TUNE=alltoallv:@onesided", 2);
#endif
}

TEST(mem_map, a_put_past_the_segment_is_an_error)
{
    CHECK_CONTAINS(run_plan((plan_t){.one_sided = true, .overruns = true}, "UCC_TUNE=@onesided", 0),
                   "it puts 20004 bytes at offset");
}

static void refuse_maps(test_rank_t *self)
{
    uint64_t memory[8] = {0};
    ucc_mem_map_t segments[] = {{memory, sizeof memory}, {NULL, 8}};
    ucc_mem_map_mem_h handle = NULL, foreign = memory;
    size_t size;
    const struct {
        ucc_mem_map_mode_t mode;
        const ucc_mem_map_params_t *params;
        ucc_mem_map_mem_h *handle;
        const char *message;
    } cases[] = {
        {UCC_MEM_MAP_MODE_EXPORT, NULL, &handle, "one segment"},
        {UCC_MEM_MAP_MODE_EXPORT, &(ucc_mem_map_params_t){segments, 2}, &handle, "one segment"},
        {UCC_MEM_MAP_MODE_EXPORT, &(ucc_mem_map_params_t){segments + 1, 1}, &handle, "not a range"},
        {UCC_MEM_MAP_MODE_EXPORT, &(ucc_mem_map_params_t){segments, 1}, NULL, "memh is NULL"},
        {UCC_MEM_MAP_MODE_LAST, &(ucc_mem_map_params_t){segments, 1}, &handle, "not a mode"},
        {UCC_MEM_MAP_MODE_IMPORT, NULL, &foreign, "not a copy"},
    };

    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        CHECK_STATUS(
            ucc_mem_map(self->context, cases[i].mode, cases[i].params, &size, cases[i].handle),
            UCC_ERR_INVALID_PARAM);
        CHECK_CONTAINS(test_stderr(), cases[i].message);
    }
    CHECK_STATUS(ucc_mem_unmap(NULL), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(ucc_mem_unmap(&handle), UCC_ERR_INVALID_PARAM);
    context_with_segments(self, (ucc_mem_map_params_t){segments, 2}, UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "segment 1, 8 bytes");
    context_with_segments(self, (ucc_mem_map_params_t){segments, UINT64_MAX},
                          UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "more than the limit");
}

TEST(mem_map, bad_arguments_are_refused)
{
    test_team(&(test_job_t){.ranks = 1}, refuse_maps);
}
