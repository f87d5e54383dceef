/*
 * Each allocation and each call for a resource fails in turn, on one rank, from reading the
 * settings to teardown. Every rank must end with an error or the right sums, and leave nothing
 * behind.
 */
#include "faults/faults.h"

#include <stdatomic.h>

typedef struct {
    fault_t fault;
    int victim;
    bool by_map, by_store;
    bool first_use;    /* the plug-ins are yet to be loaded, and will stay */
    bool foreign_heap; /* a network library keeps memory of its own */
    long number;       /* of the job */
    atomic_int errors, timeouts, finished;
} trial_t;

/* An allgather that never ended may still write to its buffer, which the library must keep. */
static ucc_oob_coll_t plain_oob;
static long unended_allgathers, unended_bytes;

static ucc_status_t counted_allgather(void *mine, void *all, size_t bytes, void *info,
                                      void **request)
{
    unended_allgathers++;
    unended_bytes = (long)bytes * (plain_oob.n_oob_eps + 1);
    return plain_oob.allgather(mine, all, bytes, info, request);
}

static ucc_status_t counted_free(void *request)
{
    unended_allgathers--;
    unended_bytes = 0;
    return plain_oob.req_free(request);
}

static ucc_status_t run_sums(ucc_team_h team)
{
    ucc_status_t status = team_sum(team, 3);
    return status == UCC_OK ? team_sum(team, SUM_MAX_COUNT) : status;
}

static ucc_status_t run_context(test_rank_t *self, ucc_lib_h lib, ucc_context_config_h config)
{
    const trial_t *trial = self->arg;
    ucc_context_params_t params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = self->oob};
    ucc_context_h context;
    ucc_team_h team;
    ucc_status_t status = ucc_context_create(lib, &params, config, &context);
    if (status != UCC_OK) {
        return status;
    }
    status = team_make(self, context, trial->by_map, &team);
    if (status == UCC_OK) {
        status = run_sums(team);
        team_end(context, team);
    }
    CHECK_OK(ucc_context_destroy(context));
    return status;
}

static ucc_status_t run_library(test_rank_t *self)
{
    ucc_lib_config_h lib_config = NULL;
    ucc_lib_h lib = NULL;
    ucc_context_config_h config = NULL;
    ucc_status_t status = ucc_lib_config_read("OMPI", NULL, &lib_config), all[TEST_MAX_RANKS];
    status = status ? status : ucc_lib_config_modify(lib_config, "CLS", "all");
    status = status ? status : ucc_init(&(ucc_lib_params_t){0}, lib_config, &lib);
    status = status ? status : ucc_context_config_read(lib, NULL, &config);
    status = status ? status : ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_EPS", "2");
    /* So far the library has had no way to tell the others. */
    test_allgather(&status, all, sizeof(status));
    for (int rank = 0; rank < self->size; rank++) {
        status = status ? status : all[rank];
    }
    status = status ? status : run_context(self, lib, config);
    ucc_context_config_release(config);
    ucc_lib_config_release(lib_config);
    CHECK(!lib || ucc_finalize(lib) == UCC_OK);
    return status;
}

static ucc_status_t run_store(void)
{
    ucc_team_h team;
    ucc_status_t status = uccx_init(&team);
    if (status == UCC_OK) {
        status = run_sums(team);
        CHECK_OK(uccx_finalize(team));
    }
    return status;
}

static void run_rank(test_rank_t *self)
{
    trial_t *trial = self->arg;
    test_note("call %ld fails on rank %d", trial->fault.failing_call, trial->victim);
    plain_oob = self->oob;
    self->oob.allgather = counted_allgather;
    self->oob.req_free = counted_free;
    setenv("UCC_RANK", test_format("%d", self->rank), true);
    setenv("UCC_SIZE", test_format("%d", self->size), true);
    setenv("UCC_STORE", ".", true);
    setenv("UCC_JOB_ID", test_format("warm%ld", trial->number), true);
    if (!trial->first_use) {
        CHECK_OK(trial->by_store ? run_store() : run_library(self));
    }
    setenv("UCC_JOB_ID", test_format("job%ld", trial->number), true);
    if (trial->fault.failing_call) {
        setenv("UCC_CONNECT_TIMEOUT", test_is_long() || test_is_sanitized() ? "0.5" : "0.1", true);
    }
    test_barrier();
    fault_arm(NULL);
    usage_t before = usage_now();
    fault_arm(self->rank == trial->victim ? &trial->fault : NULL);
    ucc_status_t status = trial->by_store ? run_store() : run_library(self);
    fault_arm(NULL);
    test_note("call %ld (%s) failed on rank %d: %s", trial->fault.failing_call, trial->fault.failed,
              trial->victim, ucc_status_string(status));
    CHECKF(status <= UCC_OK, "status %d", status);
    before.heap_blocks += unended_allgathers;
    before.heap_bytes += unended_bytes;
    if (status != UCC_OK && trial->foreign_heap) {
        /* libfabric 1.17 loses a connection that it has accepted, but not read, as it closes. */
        before.descriptors += usage_now().foreign_connections - before.foreign_connections;
    }
    usage_check(before, !trial->first_use && !trial->foreign_heap);
    trial->errors += status != UCC_OK;
    trial->timeouts += status == UCC_ERR_TIMED_OUT;
    /* A rank that stays alive gives the others no hint by its exit. */
    trial->finished++;
    while (trial->finished < self->size) {
        test_sleep(0.001);
    }
}

/* The short version of a long series takes every few calls. */
static void fail_in_turn(test_job_t job, trial_t plan, long most_trials)
{
    trial_t *trial = job.arg = test_shared(sizeof(*trial));
    test_set_timeout(test_is_long() ? 3000 : 300);
    job.timeout = 30;
    setenv("UCC_MODULES", plan.foreign_heap ? "^cuda,nccl" : "tl_shm,mc_cpu", true);
    memcpy(trial, &plan, sizeof(plan));
    test_spawn(&job, run_rank);
    CHECK_EQ(trial->errors, 0);
    long calls = trial->fault.calls, failed = 0, errors = 0, timeouts = 0;
    most_trials = test_is_sanitized() ? most_trials / 3 + 2 : most_trials;
    long stride = test_is_long() ? 1 : (calls + most_trials - 1) / most_trials;
    for (long call = 1; call <= calls; call += stride) {
        plan.number = plan.fault.failing_call = call;
        memcpy(trial, &plan, sizeof(plan));
        test_spawn(&job, run_rank);
        failed += trial->fault.failed[0] != '\0';
        errors += trial->errors > 0;
        timeouts += trial->timeouts > 0;
    }
    printf("%ld of %ld calls failed in turn: %ld errors (%ld by the connect timeout), the rest "
           "fell back\n",
           failed, calls, errors, timeouts);
    CHECK(failed > 0 && errors > 0);
}

TEST(start_up, as_open_mpi_does_it)
{
    fail_in_turn((test_job_t){.ranks = 3}, (trial_t){.victim = 1, .by_map = true}, 45);
}

TEST(start_up, as_pytorch_does_it)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_WAIT=sleep", "UCC_PROGRESS_THREAD=y"}};
    fail_in_turn(job, (trial_t){.victim = 0}, 25);
}

TEST(start_up, with_a_resource_exhausted)
{
    fail_in_turn((test_job_t){.ranks = 2}, (trial_t){.by_map = true, .fault.and_later = true}, 25);
}

TEST(start_up, on_first_use_with_settings)
{
    test_write_file("ucc.conf",
                    "UCC_TL_SHM_TUNE=allreduce:1k-inf:@ring\n[team_size=2]\nUCC_TUNE=bcast:9\n");
    test_job_t job = {
        .ranks = 2,
        .env = {"UCC_CONFIG_FILE=ucc.conf", "UCC_CHECK_ASYMMETRIC_DT=y", "UCC_STATS=y"}};
    fail_in_turn(job, (trial_t){.victim = 1, .by_map = true, .first_use = true}, 40);
}

TEST(start_up, from_a_store)
{
    fail_in_turn((test_job_t){.ranks = 2}, (trial_t){.by_store = true}, 8);
}

static __attribute__((unused)) void fail_over_network(const char *transports)
{
    test_job_t job = {.ranks = 2, .env = {transports}};
    fail_in_turn(job, (trial_t){.victim = 1, .by_map = true, .foreign_heap = true}, 4);
}

#if HAVE_UCX
TEST(start_up, over_ucx)
{
    fail_over_network("UCC_TLS=ucp");
}
#endif

#if HAVE_UCX || HAVE_OFI
TEST(start_up, with_a_network_to_fall_back_on)
{
    fail_over_network("UCC_TLS=all");
}
#endif

#if HAVE_OFI
TEST(start_up, over_libfabric)
{
    fail_over_network("UCC_TLS=ofi");
}
#endif
