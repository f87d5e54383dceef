/* The collective suite on GPU memory, by every way that it can go. */
#include "memory/average.h"
#include "memory/gpu.h"
#include "memory/multi.h"
#include "memory/reproducible.h"

#define STAGED "UCC_TLS=^cuda,nccl"
#define BY_NCCL "UCC_TLS=^cuda"

/* One stream cannot take collectives in a different order on each rank. */
enum { IN_STREAM_ORDER = SUITE_SIZES | SUITE_PERSISTENT | SUITE_ACTIVE_SETS | SUITE_RANDOM };

typedef struct {
    int ranks, hosts;
    const char *env[3];
    int gpus;           /* that the ranks take in turn; 1 if zero */
    uint64_t triggered; /* a bit for each rank that posts on a stream */
    bool disguised;
    bool has_graph;
    bool averages;      /* in place of the suite */
    test_suite_t suite; /* the default memory is gpu_plain */
} scenario_t;

static gpu_lane_t lane;

static ucc_status_t post_on_lane(const test_rank_t *self, ucc_coll_req_h request)
{
    return gpu_trigger(&lane, request);
}

static void scenario_rank(test_rank_t *self)
{
    const scenario_t *scenario = self->arg;
    test_suite_t suite = scenario->suite;

    gpu_use(scenario->gpus ? self->rank % scenario->gpus : 0);
    if (scenario->disguised) {
        gpu_disguise(self->rank);
    }
    if (scenario->triggered >> self->rank & 1) {
        lane = gpu_lane_create(self->team);
        suite.post = post_on_lane;
    }
    CUgraph graph = scenario->has_graph ? gpu_graph_new(self->team) : NULL;
    suite.memory = suite.memory ? suite.memory : &gpu_plain;
    if (!suite.max_bytes && gpu_is_brief()) {
        suite.max_bytes = 140000;
    }
    (scenario->averages ? average_check : test_suite_on)(&suite, self);
    if (!suite.host_ranks && suite.memory->type != UCC_MEMORY_TYPE_UNKNOWN) {
        multi_check(&suite, self, 3, UCC_DT_FLOAT32, UCC_OP_AVG, 5003);
        multi_check(&suite, self, 1, UCC_DT_INT64, UCC_OP_MIN, 9);
    }
    if (suite.post) {
        CHECK_OK(ucc_ee_destroy(lane.engine));
    }
    if (graph) {
        CHECK_CUDA(cuGraphDestroy, graph);
    }
}

static const char *run(scenario_t scenario)
{
    test_job_t job = {.ranks = scenario.ranks,
                      .hosts = scenario.hosts,
                      .env = {scenario.env[0], scenario.env[1], scenario.env[2]},
                      .arg = &scenario,
                      .timeout = 300};

    if (scenario.disguised) {
        gpu_require_nccl();
    }
    test_set_timeout(300);
    const char *log = test_team(&job, scenario_rank);
    CHECK_LACKS(log, " warn: ");
    CHECK_LACKS(log, " error: ");
    return log;
}

/* The simulator runs all parts on three ranks only, unless the tests are long. */
static test_suite_t parts_for(int ranks)
{
    bool all = !gpu_is_brief() || ranks == 3;
    return (test_suite_t){.parts = all ? 0 : SUITE_RANDOM};
}

static const test_suite_t random_part = {.parts = SUITE_RANDOM};

static long count_allgathers(const char *log, const char *component)
{
    const char *phrase = test_format("%s allgather ran ", component);
    long total = 0;

    while ((log = strstr(log, phrase))) {
        log += strlen(phrase);
        total += strtol(log, NULL, 10);
    }
    return total;
}

/* Not all: after a rank with no data and no declared memory type, a few go through the host. */
static void expect_most_by(const char *log, const char *component)
{
    CHECKF(count_allgathers(log, component) > 3 * count_allgathers(log, "tl/shm"),
           "%s ran too little:\n%s", component, log);
}

static void expect_all_by(const char *log, const char *component)
{
    static const char *const kinds[] = {
        "allgather",       "allgatherv", "allreduce", "alltoall", "alltoallv",
        "bcast",           "gather",     "gatherv",   "reduce",   "reduce_scatter",
        "reduce_scatterv", "scatter",    "scatterv"};

    for (size_t i = 0; i < TEST_LENGTH(kinds); i++) {
        CHECK_CONTAINS(log, test_format("%s %s ran", component, kinds[i]));
    }
}

GPU_TEST(suite_by_tl_cuda)
{
    for (int ranks = 1; ranks <= 4; ranks++) {
        const char *log = run((scenario_t){
            .ranks = ranks, .env = {"UCC_TL_SELF_TUNE=cuda:0"}, .suite = parts_for(ranks)});
        expect_most_by(log, "tl/cuda");
        CHECK_LACKS(log, "tl/nccl");
        if (ranks == 3) {
            expect_all_by(log, "tl/cuda");
        }
    }
}

GPU_TEST(suite_by_staging)
{
    for (int ranks = 1; ranks <= 4; ranks++) {
        const char *log =
            run((scenario_t){.ranks = ranks, .env = {STAGED}, .suite = parts_for(ranks)});
        CHECK_CONTAINS(log, ranks == 1 ? "tl/self allreduce ran" : "tl/shm allreduce ran");
    }
}

/* Both below and above the size from which the executor reduces on the device. */
GPU_TEST(suite_by_the_algorithms)
{
    static const char *const rules[][2] = {{"allreduce:cuda", "ring"},
                                           {"allreduce", "chunked_ring"},
                                           {"allreduce", "halving_doubling"},
                                           {"bcast:cuda", "linear"}};

    for (size_t i = 0; i < TEST_LENGTH(rules); i++) {
        const char *rule = test_format("UCC_CL_BASIC_TUNE=%s:@%s:inf", rules[i][0], rules[i][1]);
        test_suite_t suite = {.parts = SUITE_SIZES,
                              .collectives = i < 3 ? UCC_COLL_TYPE_ALLREDUCE : UCC_COLL_TYPE_BCAST,
                              .max_bytes = 1100000};
        const char *log =
            run((scenario_t){.ranks = 3, .env = {rule, "UCC_COLL_TRACE=info"}, .suite = suite});
        CHECK_CONTAINS(log, rules[i][1]);
        CHECK_LACKS(log, i < 3 ? "tl/cuda allreduce" : "tl/cuda bcast");
        if (i == 0) {
            suite.host_ranks = 1;
            run((scenario_t){.ranks = 3, .env = {rule}, .suite = suite});
        }
    }
    run((scenario_t){.ranks = 3, .env = {STAGED, "UCC_CL_BASIC_TUNE=inf"}, .suite = random_part});
    test_suite_t uneven = {.parts = SUITE_SIZES, .collectives = UCC_COLL_TYPE_ALLTOALLV};
    const char *rule = "UCC_CL_BASIC_TUNE=alltoallv:cuda:@bruck:inf";
    CHECK_CONTAINS(
        run((scenario_t){.ranks = 3, .env = {rule, "UCC_COLL_TRACE=info"}, .suite = uneven}),
        "bruck");
}

GPU_TEST(suite_across_hosts)
{
    test_suite_t sums = {.parts = SUITE_SIZES | SUITE_PERSISTENT,
                         .collectives = UCC_COLL_TYPE_ALLREDUCE};
    const char *log = run((scenario_t){
        .ranks = 4, .hosts = 2, .env = {"UCC_TL_CUDA_LOG_LEVEL=debug"}, .suite = sums});

    CHECK_CONTAINS(log, "cl/hier allreduce");
    CHECK(test_count(log, "a group of 2 ranks uses GPU 0") >= 4);
    run((scenario_t){.ranks = 4, .hosts = 2, .suite = random_part});
    run((scenario_t){.ranks = 3, .hosts = 2, .triggered = 3, .suite = sums});
    run((scenario_t){.ranks = 4,
                     .hosts = 2,
                     .suite = {.parts = SUITE_SIZES,
                               .collectives = UCC_COLL_TYPE_ALLREDUCE,
                               .max_bytes = 4,
                               .host_ranks = 2}});
}

GPU_TEST(suite_by_tl_nccl)
{
    for (int ranks = 1; ranks <= 4; ranks++) {
        const char *log = run((scenario_t){.ranks = ranks,
                                           .env = {BY_NCCL, "UCC_TL_SELF_TUNE=cuda:0"},
                                           .disguised = true,
                                           .suite = parts_for(ranks)});
        CHECK_CONTAINS(log, "tl/nccl allgather ran");
        if (ranks == 3) {
            expect_all_by(log, "tl/nccl");
        }
    }
}

/* Another thread then adds all work to the library's streams. */
GPU_TEST(suite_beside_a_graph)
{
    const char *only_graph =
        test_format("UCC_TL_CUDA_TUNE=0#allreduce:%d-%d:inf", 4 * GRAPH_COUNT, 4 * GRAPH_COUNT);
    scenario_t scenario = {.ranks = 3, .has_graph = true, .suite = random_part};

    expect_most_by(run(scenario), "tl/cuda");
    scenario.suite.memory = &gpu_pooled;
    expect_most_by(run(scenario), "tl/cuda");
    scenario.suite.memory = &gpu_virtual;
    expect_most_by(run(scenario), "tl/cuda");
    scenario.env[0] = only_graph;
    CHECK_LACKS(run(scenario), "tl/cuda allgather");
    scenario.env[1] = "UCC_CL_BASIC_TUNE=allreduce:cuda:8k-inf:@ring:inf";
    scenario.env[2] = "UCC_COLL_TRACE=info";
    scenario.suite = (test_suite_t){
        .parts = SUITE_SIZES, .collectives = UCC_COLL_TYPE_ALLREDUCE, .max_bytes = 1100000};
    CHECK_CONTAINS(run(scenario), "ring");
    scenario = (scenario_t){.ranks = 2, .env = {BY_NCCL}, .disguised = true, .has_graph = true};
    scenario.suite = (test_suite_t){.parts = SUITE_RANDOM, .memory = &gpu_pooled};
    expect_most_by(run(scenario), "tl/nccl");
}

GPU_TEST(suite_on_streams)
{
    test_suite_t suite = {.parts = gpu_is_brief() ? SUITE_RANDOM : IN_STREAM_ORDER};

    CHECK_CONTAINS(run((scenario_t){.ranks = 1, .triggered = 1, .suite = random_part}), "tl/cuda");
    expect_most_by(run((scenario_t){.ranks = 3, .triggered = 7, .suite = suite}), "tl/cuda");
    expect_most_by(run((scenario_t){.ranks = 3, .triggered = 5, .suite = random_part}), "tl/cuda");
    run((scenario_t){.ranks = 2, .env = {STAGED}, .triggered = 3, .suite = suite});
    CHECK_CONTAINS(
        run((scenario_t){
            .ranks = 2, .env = {BY_NCCL}, .triggered = 3, .disguised = true, .suite = random_part}),
        "tl/nccl allgather ran");
}

GPU_TEST(averages_whose_sums_overflow)
{
    const char *ring = "UCC_CL_BASIC_TUNE=allreduce:cuda:@ring:inf";
    const char *log = run((scenario_t){.ranks = 3, .averages = true});

    CHECK_CONTAINS(log, "tl/cuda allreduce ran");
    log = run((scenario_t){.ranks = 2, .env = {BY_NCCL}, .disguised = true, .averages = true});
    CHECK_CONTAINS(log, "tl/nccl reduce_scatterv ran");
    run((scenario_t){
        .ranks = 3, .env = {BY_NCCL}, .triggered = 7, .disguised = true, .averages = true});
    run((scenario_t){
        .ranks = 3, .env = {STAGED, "UCC_CL_BASIC_TUNE=inf"}, .triggered = 1, .averages = true});
    run((scenario_t){.ranks = 3, .env = {ring}, .averages = true, .suite.host_ranks = 1});
    run((scenario_t){.ranks = 4, .hosts = 2, .averages = true});
}

static void reproduce(test_rank_t *self)
{
    gpu_use(0);
    reproducible_check(&(test_suite_t){.memory = &gpu_plain}, self);
}

GPU_TEST(reproducible_sums)
{
    for (int ranks = 2; ranks <= 4; ranks += 2) {
        test_team(&(test_job_t){.ranks = ranks, .env = {"UCC_REPRODUCIBLE=y"}}, reproduce);
    }
}

GPU_TEST(suite_on_memory_without_handles)
{
    test_suite_t managed = {.parts = SUITE_RANDOM, .memory = &gpu_managed};
    test_suite_t pooled = {.parts = SUITE_RANDOM, .memory = &gpu_pooled};

    expect_most_by(run((scenario_t){.ranks = 2, .suite = managed}), "tl/cuda");
    expect_most_by(run((scenario_t){.ranks = 2, .triggered = 2, .suite = pooled}), "tl/cuda");
}

GPU_TEST(suite_on_virtual_memory)
{
    test_suite_t suite = {.parts = SUITE_RANDOM, .memory = &gpu_virtual};

    expect_most_by(run((scenario_t){.ranks = 2, .triggered = 1, .suite = suite}), "tl/cuda");
}

GPU_TEST(suite_with_a_rank_on_the_host)
{
    test_suite_t suite = {.parts = SUITE_SIZES, .max_bytes = 40000, .host_ranks = 2};

    run((scenario_t){.ranks = 3, .suite = suite});
    suite.collectives = UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_REDUCE;
    run((scenario_t){.ranks = 2, .triggered = 1, .suite = suite});
    run((scenario_t){.ranks = 2, .env = {BY_NCCL}, .disguised = true, .suite = suite});
}

/* A case allocates its source and its destination one after the other. */
static void *alternating_alloc(size_t bytes)
{
    static unsigned turn;
    void *host = NULL;

    if (turn++ % 2) {
        return gpu_plain.alloc(bytes);
    }
    CHECK_EQ(posix_memalign(&host, 256, bytes + 1), 0);
    return host;
}

static void alternating_release(void *buffer)
{
    unsigned type = 0;

    GPU_FUNCTION(cuPointerGetAttribute)
    (&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)buffer);
    (type == CU_MEMORYTYPE_DEVICE ? gpu_plain.release : free)(buffer);
}

GPU_TEST(suite_with_sides_in_different_memory)
{
    suite_memory_t memory = {UCC_MEMORY_TYPE_UNKNOWN, alternating_alloc, alternating_release,
                             gpu_plain.copy};
    test_suite_t suite = {.parts = SUITE_SIZES, .max_bytes = 40000, .memory = &memory};

    suite.max_bytes = gpu_is_brief() ? 3100 : suite.max_bytes;
    run((scenario_t){.ranks = 3, .suite = suite});
    run((scenario_t){.ranks = 2, .env = {STAGED}, .triggered = 2, .suite = suite});
    suite.collectives = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_ALLTOALLV;
    run((scenario_t){.ranks = 1, .suite = suite});
    run((scenario_t){.ranks = 2, .env = {"UCC_MC_CUDA_POOL_SIZE=0"}, .suite = suite});
    run((scenario_t){.ranks = 2, .env = {BY_NCCL}, .disguised = true, .suite = suite});
}

GPU_TEST(suite_on_several_gpus)
{
    gpu_require_devices(3);
    gpu_require_nccl();
    test_suite_t large = {.parts = SUITE_SIZES,
                          .collectives = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_BCAST};
    const char *log = run((scenario_t){.ranks = 3, .gpus = 3, .suite = random_part});

    CHECK_CONTAINS(log, "tl/nccl allgather ran");
    CHECK_LACKS(log, "tl/cuda allgather ran");
    CHECK_CONTAINS(run((scenario_t){.ranks = 2, .gpus = 2, .triggered = 3, .suite = random_part}),
                   "tl/nccl allgather ran");
    log = run((scenario_t){.ranks = 3,
                           .gpus = 3,
                           .env = {"UCC_TL_NCCL_LIBRARY=absent.so"},
                           .suite = {.parts = SUITE_RANDOM | SUITE_OUTSTANDING}});
    CHECK_CONTAINS(log, "tl/cuda allgather ran");
    expect_most_by(run((scenario_t){.ranks = 4, .gpus = 2, .triggered = 11, .suite = random_part}),
                   "tl/cuda");
    CHECK_LACKS(run((scenario_t){.ranks = 4, .gpus = 3, .triggered = 6, .suite = large}),
                "tl/shm allreduce");
}

TEST(simulated_gpu, suite_where_memory_cannot_be_mapped)
{
    gpu_load(true);
    scenario_t apart = {.ranks = 3,
                        .gpus = 2,
                        .env = {"SIMULATOR_NO_PEERS=1"},
                        .triggered = 1,
                        .suite = random_part};
    CHECK_CONTAINS(run(apart), "tl/shm allgather ran");

    scenario_t closed = {.ranks = 2, .triggered = 3, .suite = random_part};
    test_job_t job = {.ranks = 2, .env = {"SIMULATOR_NO_IPC=1"}, .arg = &closed};
    CHECK_EQ(test_count(test_team(&job, scenario_rank), "does without tl/cuda"), 2);
}
