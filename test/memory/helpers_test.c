/* Helper threads: when they exist, what they do, and what they never do. */
#include "harness/suite.h"
#include "memory/noise.h"
#include "topo/cores.h"

#include <fenv.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE (2 * MIB)
#define PATIENCE_SECONDS 60

#define AWAIT(condition)                                                                           \
    for (double until = test_now() + PATIENCE_SECONDS; !(condition); test_sleep(0.001)) {          \
        CHECKF(test_now() < until, "never true: %s", #condition);                                  \
    }

/* Returns how many there are, and gives one of them. */
static int find_helpers(pid_t *last)
{
    glob_t names;
    int count = 0;

    CHECK_EQ(glob("/proc/self/task/*/comm", 0, NULL, &names), 0);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        char name[16] = "";
        FILE *file = fopen(names.gl_pathv[i], "r"); /* the thread may just have ended */
        if (file && fgets(name, sizeof name, file) && strcmp(name, "tutti-helper\n") == 0) {
            *last = (pid_t)strtol(names.gl_pathv[i] + strlen("/proc/self/task/"), NULL, 10);
            count++;
        }
        CHECK(!file || fclose(file) == 0);
    }
    globfree(&names);
    return count;
}

static int count_helpers(void)
{
    return find_helpers(&(pid_t){0});
}

static ucc_lib_h lib_with_helpers(const char *setting)
{
    setenv("UCC_HELPER_THREADS", setting, 1);
    return test_lib_create(UCC_THREAD_MULTIPLE);
}

static void reduce(void *dst, size_t bytes, ucc_datatype_t datatype, ucc_reduction_op_t op,
                   void *const *sources, uint32_t n_sources)
{
    ucc_coll_buffer_info_t info = {dst, bytes / noise_element_size(datatype), datatype,
                                   UCC_MEMORY_TYPE_HOST};

    CHECK_OK(uccx_reduce_local(&info, (const void *const *)sources, n_sources, op));
}

/* In place, so that a slice which is done twice shows as well as one that is left out. */
static void add_into(uint64_t *sum, size_t bytes)
{
    uint64_t *term = test_alloc(bytes);

    for (size_t i = 0; i < bytes / 8; i++) {
        term[i] = 3 * i + 1;
    }
    reduce(sum, bytes, UCC_DT_UINT64, UCC_OP_SUM, (void *[]){sum, term}, 2);
    for (size_t i = 0; i < bytes / 8; i++) {
        CHECKF(sum[i] == 3 * i + 1, "element %zu is wrong", i);
    }
    test_free(term);
}

static void add(size_t bytes)
{
    uint64_t *sum = memset(test_alloc(bytes), 0, bytes);

    add_into(sum, bytes);
    test_free(sum);
}

static bool sleeps(pid_t thread)
{
    return strstr(test_read_file(test_format("/proc/self/task/%d/stat", thread)), ") S ");
}

TEST(helper_threads, start_late_sleep_and_end_with_the_library)
{
    for (int life = 0; life < 2; life++) {
        ucc_lib_h lib = lib_with_helpers("3");
        pid_t helper = 0;

        add(256 * KIB);
        CHECK_EQ(count_helpers(), 0);
        add(LARGE);
        CHECK_EQ(find_helpers(&helper), 3);
        AWAIT(sleeps(helper));
        CHECK_EQ(sched_getscheduler(helper), SCHED_BATCH);
        const char *status = test_read_file(test_format("/proc/self/task/%d/status", helper));
        uint64_t blocked = strtoull(strstr(status, "SigBlk:") + strlen("SigBlk:"), NULL, 16);
        CHECK(blocked >> (SIGINT - 1) & 1 && blocked >> (SIGALRM - 1) & 1);
        CHECK_OK(ucc_finalize(lib));
        AWAIT(count_helpers() == 0);
    }
}

TEST(helper_threads, can_be_turned_off)
{
    ucc_lib_h lib = lib_with_helpers("0");

    add(LARGE);
    CHECK_EQ(count_helpers(), 0);
    CHECK_OK(ucc_finalize(lib));
}

TEST(helper_threads, change_no_bit)
{
    const size_t bytes = LARGE + 4128, part = 64 * KIB;
    char *sources[3], *whole = test_alloc_misaligned(bytes, 1), *parts = test_alloc(bytes);
    ucc_lib_h lib = lib_with_helpers("2");

    for (int s = 0; s < 3; s++) {
        noise_fill(s, bytes, sources[s] = test_alloc_misaligned(bytes, 3 * s));
    }
    for (int index = 0; index < UCCX_DT_PREDEFINED_LAST * UCC_OP_LAST; index++) {
        ucc_datatype_t datatype = UCC_PREDEFINED_DT(index / UCC_OP_LAST);
        ucc_reduction_op_t op = index % UCC_OP_LAST;
        if (!noise_suits(datatype, op) || (op != UCC_OP_AVG && op != UCC_OP_MINLOC)) {
            continue;
        }
        test_note("datatype %d, op %d", index / UCC_OP_LAST, op);
        for (size_t at = 0; at < bytes; at += part) {
            reduce(parts + at, size_min(part, bytes - at), datatype, op,
                   (void *[]){sources[0] + at, sources[1] + at, sources[2] + at}, 3);
        }
        fesetround(FE_UPWARD); /* which the helpers inherit */
        reduce(whole, bytes, datatype, op, (void *const *)sources, 3);
        fesetround(FE_TONEAREST);
        CHECK(memcmp(whole, parts, bytes) == 0);
    }
    CHECK(count_helpers() >= 2);
    CHECK_OK(ucc_finalize(lib));
    for (int s = 0; s < 3; s++) {
        test_free(sources[s]);
    }
    test_free(whole);
    test_free(parts);
}

static void *add_often(void *unused)
{
    for (size_t turn = 0; turn < 20; turn++) {
        add(LARGE + turn * 8200);
    }
    return NULL;
}

TEST(helper_threads, serve_callers_that_race_with_each_other_and_with_new_contexts)
{
    ucc_lib_h lib = lib_with_helpers("2");
    pthread_t callers[2];

    for (size_t i = 0; i < TEST_LENGTH(callers); i++) {
        CHECK_EQ(pthread_create(&callers[i], NULL, add_often, NULL), 0);
    }
    for (int turn = 0; turn < 4; turn++) {
        CHECK_OK(ucc_context_destroy(test_context_create(lib, NULL)));
    }
    for (size_t i = 0; i < TEST_LENGTH(callers); i++) {
        CHECK_EQ(pthread_join(callers[i], NULL), 0);
    }
    CHECK_OK(ucc_finalize(lib));
}

/* ---- Helpers that are held up. Signal handlers hold them. ---- */

static atomic_int held, released;
static void *guarded;

static void hold(int signal)
{
    held++;
    AWAIT(released);
}

TEST(helpers, that_have_not_begun_are_not_waited_for)
{
    ucc_lib_h lib = lib_with_helpers("1");
    pid_t helper = 0;

    add(LARGE);
    CHECK_EQ(find_helpers(&helper), 1);
    AWAIT(sleeps(helper));
    CHECK_EQ(sigaction(SIGTRAP, &(struct sigaction){.sa_handler = hold}, NULL), 0);
    CHECK_EQ(syscall(SYS_tgkill, getpid(), helper, SIGTRAP), 0);
    AWAIT(held);
    for (int turn = 0; turn < 3; turn++) {
        add(LARGE);
    }
    released = true;
    CHECK_OK(ucc_finalize(lib));
}

static int count_cpus(pid_t thread)
{
    cpu_set_t cpus;

    CHECK_EQ(sched_getaffinity(thread, sizeof cpus, &cpus), 0);
    return CPU_COUNT(&cpus);
}

/* The caller goes on once a helper is in a slice, and that helper once it has been moved. */
static void hold_in_slice(int signal)
{
    if (gettid() == getpid()) {
        AWAIT(held);
    } else if (atomic_compare_exchange_strong(&held, &(int){0}, gettid())) {
        CHECK_EQ(mprotect(guarded, LARGE, PROT_READ | PROT_WRITE), 0);
        AWAIT(count_cpus(0) == 1);
    }
}

TEST(helpers, that_stop_within_a_slice_finish_on_the_callers_cpu)
{
    setenv("WORLD_SIZE", "2", 1); /* so that it has no cores to bind them to */
    ucc_lib_h lib = lib_with_helpers("1");

    guarded = mmap(NULL, LARGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK_EQ(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = hold_in_slice}, NULL), 0);
    add_into(guarded, LARGE);
    CHECK(held);
    CHECK_EQ(count_cpus(held), count_cpus(0));
    CHECK_OK(ucc_finalize(lib));
}

TEST(helpers, stay_with_the_parent_of_a_fork)
{
    ucc_lib_h lib = lib_with_helpers("2");
    int status = -1;

    add(LARGE);
    pid_t child = fork();
    add(LARGE);
    CHECK(child ? count_helpers() >= 2 : count_helpers() == 0);
    CHECK_OK(ucc_finalize(lib));
    if (child == 0) {
        _exit(0);
    }
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

/* ---- With auto ---- */

/* Confines this process to two cores. False if it has no two, or may not keep them busy. */
static bool confine_to_two_cores(void)
{
    cores_machine_t machine;
    cores_rank_t self = {0};
    cpu_set_t groups[CPU_SETSIZE / 8];

    cores_detect("", &machine);
    CHECK_EQ(sched_getaffinity(0, sizeof self.cpus, &self.cpus), 0);
    if (machine.quota < 2) {
        return false;
    }
    machine.quota = CPU_SETSIZE;
    if (cores_divide(&machine, &self, 1, 0, groups, TEST_LENGTH(groups)) < 2) {
        return false;
    }
    CPU_OR(&self.cpus, &groups[0], &groups[1]);
    return sched_setaffinity(0, sizeof self.cpus, &self.cpus) == 0;
}

static void expect_helpers(test_rank_t *self)
{
    pid_t helper = 0;

    add(LARGE);
    CHECK_EQ(find_helpers(&helper), *(bool *)self->arg);
    CHECK(!helper || count_cpus(helper) < count_cpus(0));
}

static void expect_none_in_a_context_of_its_own(test_rank_t *self)
{
    ucc_oob_coll_t alone = test_oob(&self->rank, 1);
    ucc_context_h context = test_context_create(self->lib, &alone);

    expect_helpers(self);
    CHECK_OK(ucc_context_destroy(context));
}

TEST(helpers, take_a_spare_core_and_no_other)
{
    bool spare = confine_to_two_cores(), none = false;

    test_team(&(test_job_t){.ranks = 1, .arg = &spare}, expect_helpers);
    test_team(
        &(test_job_t){.ranks = 1, .arg = &spare, .env = {"WORLD_SIZE=4", "LOCAL_WORLD_SIZE=1"}},
        expect_helpers);
    test_team(&(test_job_t){.ranks = 1, .arg = &none, .env = {"WORLD_SIZE=4"}}, expect_helpers);
    test_team(&(test_job_t){.ranks = 1, .arg = &none, .env = {"MPI_LOCALNRANKS=2"}},
              expect_helpers);
    if (spare) {
        test_team(&(test_job_t){.ranks = 2, .arg = &none}, expect_helpers);
        test_team(&(test_job_t){.ranks = 2, .arg = &none}, expect_none_in_a_context_of_its_own);
    }
}

/* ---- Collectives ---- */

static ucc_status_t add_words(const ucc_reduce_cb_params_t *params)
{
    for (size_t i = 0; i < params->count; i++) {
        uint64_t sum = ((const uint64_t *)params->src1)[i];
        for (size_t k = 0; k < params->n_vectors; k++) {
            sum += ((const uint64_t *)((const char *)params->src2 + k * params->stride))[i];
        }
        ((uint64_t *)params->dst)[i] = sum;
    }
    CHECK_EQ(gettid(), getpid());
    return UCC_OK;
}

static void reduce_user_type(test_rank_t *self)
{
    ucc_generic_dt_ops_t ops = {.mask = UCC_GENERIC_DT_OPS_FIELD_FLAGS,
                                .flags =
                                    UCC_GENERIC_DT_OPS_FLAG_CONTIG | UCC_GENERIC_DT_OPS_FLAG_REDUCE,
                                .contig_size = 8,
                                .reduce.cb = add_words};
    uint64_t *data = test_alloc(LARGE);
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
                            .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .dst.info = {data, LARGE / 8}};

    CHECK_OK(ucc_dt_create_generic(&ops, NULL, &args.dst.info.datatype));
    for (size_t i = 0; i < LARGE / 8; i++) {
        data[i] = i << self->rank;
    }
    CHECK_OK(test_collective(self, &args));
    CHECK_OK(uccx_reduce_local(&args.dst.info, (const void *[]){data, data}, 2, UCC_OP_SUM));
    for (size_t i = 0; i < LARGE / 8; i++) {
        CHECKF(data[i] == 6 * i, "element %zu is wrong", i);
    }
    ucc_dt_destroy(args.dst.info.datatype);
    test_free(data);
}

TEST(helper_threads, never_run_a_users_reduction)
{
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_HELPER_THREADS=2"}}, reduce_user_type);
}

typedef struct {
    const char *helpers[5]; /* by rank */
    uint64_t collectives;
    size_t bytes; /* of a block */
} trial_t;

/* Each collective has a new library, so that its own call is what starts the helpers. */
static void run_collectives(test_rank_t *self)
{
    const trial_t *trial = self->arg;
    const char *helpers = trial->helpers[self->rank];

    for (uint64_t rest = trial->collectives; rest; rest &= rest - 1) {
        self->lib = lib_with_helpers(helpers);
        self->context = test_context_create(self->lib, &self->oob);
        self->team = test_team_from_oob(self->context, self->oob);
        for (int form = 0; form < 2; form++) {
            suite_case_t spec = {
                rest & -rest, UCC_DT_INT64,     UCC_OP_SUM,         trial->bytes / 8 + 1001,
                .root = form, .in_place = form, .misaligned = form, .seed = form};
            test_suite_case(NULL, self, &spec);
        }
        CHECKF((count_helpers() > 0) == (*helpers != '0'), "collective %d has %d helpers",
               __builtin_ctzll(rest), count_helpers());
        test_team_destroy(self->context, self->team);
        CHECK_OK(ucc_context_destroy(self->context));
        CHECK_OK(ucc_finalize(self->lib));
        AWAIT(count_helpers() == 0);
    }
}

static const char *try_collectives(int ranks, const char *setting, trial_t trial)
{
    return test_spawn(&(test_job_t){.ranks = ranks,
                                    .env = {"UCC_TLS=shm,self", "UCC_COLL_TRACE=info", setting},
                                    .arg = &trial,
                                    .timeout = 110},
                      run_collectives);
}

enum {
    REDUCTIONS = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_REDUCE_SCATTER,
    COPIES = UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLTOALL,
};

TEST(helper_threads, share_the_collectives_of_two_ranks)
{
    try_collectives(2, NULL, (trial_t){{"1", "2"}, REDUCTIONS | COPIES, 1600 * KIB});
}

TEST(helpers, share_collectives_without_single_copy)
{
    try_collectives(3, "UCC_TL_SHM_SINGLE_COPY=n",
                    (trial_t){{"1", "1", "1"}, REDUCTIONS | COPIES, 3 * MIB});
}

TEST(helpers, share_collectives_that_bypass_the_cache)
{
    try_collectives(2, "UCC_TL_SHM_BYPASS_CACHE_MIN=256K",
                    (trial_t){{"2", "1"}, REDUCTIONS | UCC_COLL_TYPE_BCAST, 1600 * KIB});
}

TEST(helpers, may_differ_between_ranks)
{
    try_collectives(3, NULL, (trial_t){{"5", "1", "0"}, REDUCTIONS | COPIES, 3 * MIB});
}

TEST(helpers, share_reproducible_sums)
{
    test_suite_t suite = {
        .job = {.ranks = 2, .env = {"UCC_HELPER_THREADS=2", "UCC_REPRODUCIBLE=y"}},
        .parts = SUITE_SIZES,
        .collectives = REDUCTIONS};

    test_suite(&suite);
}
