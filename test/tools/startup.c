/* uccx_init over a directory and over the caller's callbacks. */
#include "tools/support.h"

#include <ucc/api/uccx.h>

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void set_place(int rank, int size)
{
    setenv("UCC_RANK", test_format("%d", rank), 1);
    setenv("UCC_SIZE", test_format("%d", size), 1);
    setenv("UCC_STORE", "store", 1);
}

/* Every member must have passed the same mark. */
static void check_team(ucc_team_h team, int rank, int size, int mark)
{
    int32_t own = 1000 * mark + rank, *all = test_alloc(size * sizeof own);
    ucc_coll_args_t args = {
        .coll_type = UCC_COLL_TYPE_ALLGATHER,
        .src.info = {&own, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
        .dst.info = {all, size, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
    };

    CHECK_EQ(uccx_team_rank(team), rank);
    CHECK_EQ(uccx_team_size(team), size);
    CHECK_OK(uccx_run(&args, team));
    for (int i = 0; i < size; i++) {
        CHECK_EQ(all[i], 1000 * mark + i);
    }
    test_free(all);
}

static void start_and_finish(int rank, int size, int mark)
{
    ucc_team_h team;
    set_place(rank, size);
    CHECK_OK(uccx_init(&team));
    check_team(team, rank, size, mark);
    CHECK_OK(uccx_finalize(team));
}

static void expect_failure(ucc_status_t status, const char *message)
{
    ucc_team_h team = NULL;
    CHECK_STATUS(uccx_init(&team), status);
    CHECK(team == NULL);
    CHECK_CONTAINS(test_stderr(), message);
}

TEST(startup, is_alone_without_a_launcher)
{
    ucc_team_h team;
    CHECK_OK(uccx_init(&team));
    check_team(team, 0, 1, 7);
    CHECK_OK(uccx_finalize(team));
    CHECK_STREQ(test_stderr(), "");
    CHECK_STATUS(uccx_finalize(team), UCC_ERR_INVALID_PARAM);

    setenv("PMI_SIZE", "4", 1);
    CHECK_OK(uccx_init(&team));
    CHECK_OK(uccx_finalize(team));
    CHECK_CONTAINS(test_stderr(), "PMI_SIZE is 4");
}

TEST(startup, names_a_bad_variable)
{
    static const char *const cases[][3] = {
        {"UCC_RANK", "one", "UCC_RANK is 'one'"},
        {"UCC_RANK", "-1", "UCC_RANK is '-1'"},
        {"UCC_RANK", "2", "must be below the size"},
        {"UCC_RANK", "", "UCC_RANK is not set"},
        {"UCC_SIZE", "0", "must be below the size"},
        {"UCC_SIZE", "99999999999", "UCC_SIZE is '99999999999'"},
        {"UCC_STORE", "", "UCC_STORE is not set"},
    };
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        set_place(0, 2);
        setenv(cases[i][0], cases[i][1], 1);
        expect_failure(UCC_ERR_INVALID_PARAM, cases[i][2]);
    }
    setenv("UCC_STORE", "missing/store", 1);
    expect_failure(UCC_ERR_NO_RESOURCE, "missing/store (UCC_STORE): No such file");
    test_write_file("file", "");
    setenv("UCC_STORE", "file", 1);
    expect_failure(UCC_ERR_NO_RESOURCE, "Not a directory");
}

TEST(startup, lets_the_environment_override_settings)
{
    uccx_params_t params = {
        .mask = UCCX_PARAM_FIELD_SETTINGS | UCCX_PARAM_FIELD_ENV_PREFIX,
        .env_prefix = "APP",
        .settings = (const char *const[]){"WAIT=sleep", "CONNECT_TIMEOUT=50ms", NULL},
    };
    ucc_team_h team;

    set_place(0, 2);
    CHECK_STATUS(uccx_init_with(&params, &team), UCC_ERR_TIMED_OUT);
    CHECK_CONTAINS(test_stderr(), "waited 0.05 s");
    setenv("APP_UCC_CONNECT_TIMEOUT", "20ms", 1);
    CHECK_STATUS(uccx_init_with(&params, &team), UCC_ERR_TIMED_OUT);
    CHECK_CONTAINS(test_stderr(), "waited 0.02 s");
    params.mask |= UCCX_PARAM_FIELD_CONNECT_TIMEOUT;
    params.connect_timeout = 0.03;
    CHECK_STATUS(uccx_init_with(&params, &team), UCC_ERR_TIMED_OUT);
    CHECK_CONTAINS(test_stderr(), "waited 0.03 s");

    set_place(0, 1);
    params.settings = (const char *const[]){"WAIT", NULL};
    CHECK_STATUS(uccx_init_with(&params, &team), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "'WAIT' is not of the form");
}

static void start_repeatedly(test_rank_t *self)
{
    ucc_team_h kept;
    set_place(self->rank, self->size);
    CHECK_OK(uccx_init(&kept));
    start_and_finish(self->rank, self->size, 0);
    int descriptors = count_entries("/proc/self/fd");
    for (int i = 1; i <= 10; i++) {
        start_and_finish(self->rank, self->size, i);
    }
    CHECK_EQ(count_entries("/proc/self/fd"), descriptors);
    check_team(kept, self->rank, self->size, 11);
    CHECK_OK(uccx_finalize(kept));
}

TEST(startup, can_be_repeated_and_leaves_nothing)
{
    CHECK_STREQ(test_spawn(&(test_job_t){.ranks = 3}, start_repeatedly), "");
    CHECK_EQ(count_entries("store"), 0);
}

static void start_two_jobs(test_rank_t *self)
{
    setenv("UCC_JOB_ID", self->rank % 2 ? "../odd %s" : "even", 1);
    start_and_finish(self->rank / 2, self->size / 2, self->rank % 2);
}

TEST(startup, keeps_jobs_with_different_ids_apart)
{
    shell_ok("mkdir store && echo mine >store/notes");
    test_spawn(&(test_job_t){.ranks = 6}, start_two_jobs);
    CHECK_STREQ(shell_ok("ls -A store"), "notes\n");
}

/* The job has two more ranks than come: 2 and 4 if rank 0 comes, and else 0 and 2. */
static void miss_two_ranks(test_rank_t *self)
{
    static const int with_leader[] = {0, 1, 3}, without_leader[] = {1, 3, 4};
    struct rusage before, after;

    set_place((self->arg ? with_leader : without_leader)[self->rank], 5);
    setenv("UCC_CONNECT_TIMEOUT", "1s", 1);
    test_barrier();
    getrusage(RUSAGE_SELF, &before);
    double start = test_now();
    expect_failure(UCC_ERR_TIMED_OUT,
                   self->arg ? "ranks 2, 4 of 5 never came" : "ranks 0, 2 of 5 never came");
    getrusage(RUSAGE_SELF, &after);
    CHECK(test_now() - start < 3);
    CHECKF(after.ru_nvcsw - before.ru_nvcsw < 500, "it woke %ld times",
           after.ru_nvcsw - before.ru_nvcsw);
    CHECKF(after.ru_nvcsw - before.ru_nvcsw > 5, "it never slept");
}

TEST(startup, lists_the_ranks_that_never_came)
{
    test_spawn(&(test_job_t){.ranks = 3, .arg = "with rank 0"}, miss_two_ranks);
    test_spawn(&(test_job_t){.ranks = 3}, miss_two_ranks);
}

typedef struct {
    int victim, first_rank;
    _Atomic double death;
} plot_t;

static void *die_soon(void *plot)
{
    test_sleep(0.7);
    ((plot_t *)plot)->death = test_now();
    raise(SIGKILL);
    return NULL;
}

/* All wait for a rank that never comes. */
static void lose_a_rank(test_rank_t *self)
{
    plot_t *plot = self->arg;
    pthread_t killer;

    set_place(plot->first_rank + self->rank, self->size + 1);
    test_barrier();
    if (self->rank == plot->victim) {
        CHECK_EQ(pthread_create(&killer, NULL, die_soon, plot), 0);
    }
    expect_failure(UCC_ERR_NO_MESSAGE,
                   test_format("rank %d (pid %d on ", plot->first_rank + plot->victim,
                               test_rank_pid(plot->victim)));
    CHECK(test_now() - plot->death < 2);
}

TEST(startup, names_a_rank_that_dies)
{
    static const int cases[][2] = {{0, 0}, {2, 0}, {1, 1}};
    plot_t *plot = test_shared(sizeof *plot);

    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        plot->victim = cases[i][0];
        plot->first_rank = cases[i][1];
        test_spawn(&(test_job_t){.ranks = 3, .arg = plot, .killed = 1u << plot->victim},
                   lose_a_rank);
    }
}

/* Their pids mean nothing to each other, so that only the lock on a rank's file shows its death. */
TEST(startup, names_a_rank_that_dies_on_another_host)
{
    plot_t *plot = test_shared(sizeof *plot);
    plot->victim = 1;
    test_spawn(&(test_job_t){.ranks = 3, .hosts = 3, .arg = plot, .killed = 2}, lose_a_rank);
}

static void fail_on_one_rank(test_rank_t *self)
{
    uccx_params_t params = {.mask = UCCX_PARAM_FIELD_SETTINGS};
    int culprit = *(int *)self->arg;
    ucc_team_h team;

    params.settings = (const char *const[]){self->rank == culprit ? "WAIT=never" : NULL, NULL};
    set_place(self->rank, self->size);
    test_barrier();
    CHECK_STATUS(uccx_init_with(&params, &team), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), test_format("rank %d failed to make its context", culprit));
    test_barrier();
    start_and_finish(self->rank, self->size, 1);
}

TEST(startup, names_a_rank_that_fails_and_can_be_tried_again)
{
    for (int culprit = 0; culprit < 3; culprit += 2) {
        test_spawn(&(test_job_t){.ranks = 3, .arg = &culprit}, fail_on_one_rank);
        CHECK_EQ(count_entries("store"), 0);
    }
}

static void disagree_on_size(test_rank_t *self)
{
    set_place(self->rank, 2 + self->rank);
    expect_failure(UCC_ERR_INVALID_PARAM, "rank 0 has a job size of 2, and rank 1 of 3");
}

TEST(startup, refuses_different_sizes)
{
    test_spawn(&(test_job_t){.ranks = 2}, disagree_on_size);
}

/* Starts a rank as a process of its own, which exits with 0 if start-up gives `status`. */
static pid_t launch_rank(int rank, int size, int mark, ucc_status_t status, const char *message)
{
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        set_place(rank, size);
        setenv("UCC_CONNECT_TIMEOUT", "30s", 0);
        if (status == UCC_OK) {
            start_and_finish(rank, size, mark);
        } else {
            expect_failure(status, message);
        }
        _exit(0);
    }
    return pid;
}

static void expect_success_of(pid_t pid)
{
    int status;
    CHECK_EQ(waitpid(pid, &status, 0), pid);
    CHECK_EQ(status, 0);
}

static void wait_for_join(int rank)
{
    while (shell("ls store/*join.%d", rank).status != 0) {
        test_sleep(0.01);
    }
}

TEST(startup, a_rerun_replaces_a_rank_that_still_waits)
{
    for (int stale = 0; stale < 2; stale++) {
        pid_t old = launch_rank(stale, 2, 1, UCC_ERR_INVALID_PARAM, "is now rank");
        wait_for_join(stale);
        test_sleep(1);
        /* For a while, the old rank and the first new one make up a whole job. */
        pid_t first = launch_rank(!stale, 2, 2, UCC_OK, NULL);
        wait_for_join(!stale);
        test_sleep(0.1);
        expect_success_of(launch_rank(stale, 2, 2, UCC_OK, NULL));
        expect_success_of(first);
        expect_success_of(old);
        shell_ok("rm -r store");
    }
}

TEST(startup, a_rank_does_not_follow_a_second_leader)
{
    pid_t leader = launch_rank(0, 3, 1, UCC_OK, NULL);
    pid_t follower = launch_rank(1, 3, 1, UCC_ERR_INVALID_PARAM, "is now rank 0");
    wait_for_join(0);
    wait_for_join(1);
    test_sleep(1);
    kill(follower, SIGSTOP); /* so that it misses the death */
    kill(leader, SIGKILL);
    CHECK_EQ(waitpid(leader, NULL, 0), leader);
    shell_ok("rm store/*join.0");
    leader = launch_rank(0, 3, 2, UCC_OK, NULL);
    wait_for_join(0);
    kill(follower, SIGCONT);
    int status;
    CHECK_EQ(waitpid(follower, &status, 0), follower);
    kill(leader, SIGKILL);
    CHECK_EQ(waitpid(leader, NULL, 0), leader);
    CHECK_EQ(status, 0);
}

static void start_under_srun(test_rank_t *self)
{
    ucc_team_h team;

    setenv("WORLD_SIZE", "2", 1);
    setenv("SLURM_JOB_ID", "77", 1);
    setenv("SLURM_STEP_ID", test_format("%d", self->rank % 2), 1);
    setenv("SLURM_STEP_NUM_TASKS", "2", 1);
    setenv("SLURM_PROCID", test_format("%d", self->rank / 2), 1);
    expect_failure(UCC_ERR_INVALID_PARAM, "use srun --mpi=pmix, or set UCC_STORE");
    setenv("UCC_STORE", "store", 1);
    CHECK_OK(uccx_init(&team));
    check_team(team, self->rank / 2, 2, self->rank % 2);
    CHECK_OK(uccx_finalize(team));
}

TEST(startup, under_srun_needs_a_directory_and_keeps_steps_apart)
{
    test_spawn(&(test_job_t){.ranks = 4}, start_under_srun);
}

static void start_under_other_launchers(test_rank_t *self)
{
    static const char *const names[][2] = {{"PMI_RANK", "PMI_SIZE"}, {"RANK", "WORLD_SIZE"}};

    setenv("UCC_STORE", "store", 1);
    for (size_t i = 0; i < TEST_LENGTH(names); i++) {
        ucc_team_h team;
        setenv(names[i][0], test_format("%d", self->rank), 1);
        setenv(names[i][1], "3", 1);
        CHECK_OK(uccx_init(&team));
        check_team(team, self->rank, 3, 1);
        CHECK_OK(uccx_finalize(team));
        unsetenv(names[i][1]);
    }
}

TEST(startup, takes_rank_and_size_from_other_launchers)
{
    CHECK_STREQ(test_spawn(&(test_job_t){.ranks = 3}, start_under_other_launchers), "");
}

typedef struct {
    int culprit;
    rlim_t file_bytes;
} full_disk_t;

/* The culprit stays alive, so that its exit tells the others nothing. */
static void start_on_a_full_disk(test_rank_t *self)
{
    const full_disk_t *disk = self->arg;
    struct rlimit usual;
    ucc_team_h team;

    set_place(self->rank, self->size);
    setenv("UCC_CONNECT_TIMEOUT", "30s", 1);
    CHECK_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
    test_barrier();
    if (self->rank == disk->culprit) {
        signal(SIGXFSZ, SIG_IGN);
        CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){disk->file_bytes, usual.rlim_max}), 0);
        ucc_status_t status = uccx_init(&team);
        CHECK_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
        CHECK_STATUS(status, UCC_ERR_NO_RESOURCE);
    } else {
        expect_failure(UCC_ERR_NO_MESSAGE,
                       test_format("rank %d failed during start-up", disk->culprit));
    }
    test_barrier();
}

TEST(startup, names_a_rank_that_cannot_write)
{
    /* 200 bytes hold a card, and neither the list of cards nor a farewell. */
    full_disk_t disks[] = {{1, 0}, {0, 200}};
    for (size_t i = 0; i < TEST_LENGTH(disks); i++) {
        test_spawn(&(test_job_t){.ranks = 3, .arg = &disks[i]}, start_on_a_full_disk);
    }
}

static bool keeps_files;

/* Stands in for the C library's, in the library too. */
__attribute__((visibility("default"))) int unlinkat(int fd, const char *name, int flag)
{
    return keeps_files && strncmp(name, "tutti-", 6) == 0
               ? 0
               : (int)syscall(SYS_unlinkat, fd, name, flag);
}

static void start_once(test_rank_t *self)
{
    start_and_finish(self->rank, self->size, 1);
}

/* Leaves the files of every round, as a job does that is killed just before it cleans up. */
static void keep_every_file(test_rank_t *self)
{
    keeps_files = true;
    start_once(self);
}

static void come_in_turn(test_rank_t *self)
{
    int order = *(int *)self->arg ? self->rank : self->size - 1 - self->rank;
    test_sleep(0.1 * order);
    start_and_finish(self->rank, self->size, 2);
}

TEST(startup, is_not_misled_by_a_crashed_job)
{
    /* On simulated hosts, the new job cannot tell that the old one's processes are gone. */
    for (int hosts = 0; hosts <= 1; hosts++) {
        for (int leader_first = 0; leader_first <= 1; leader_first++) {
            test_spawn(&(test_job_t){.ranks = 3 + leader_first, .hosts = hosts}, keep_every_file);
            CHECK(count_entries("store") > 10);
            test_spawn(&(test_job_t){.ranks = 3, .arg = &leader_first}, come_in_turn);
            CHECK_EQ(count_entries("store"), 0);
        }
    }
}

TEST(startup, is_not_misled_by_damaged_files)
{
    test_spawn(&(test_job_t){.ranks = 3}, keep_every_file);
    shell_ok("truncate -s 3 store/*join.0 && truncate -s 1G store/*join.1 && "
             "tr -c x x <$(ls store/*join.2) >junk && mv junk store/*join.2");
    test_spawn(&(test_job_t){.ranks = 3}, start_once);
    CHECK_EQ(count_entries("store"), 0);
}

/* A store in memory that the ranks share. */
typedef struct {
    atomic_int n_entries;
    struct {
        atomic_bool is_set;
        char key[96];
        size_t size;
        char value[16384];
    } entries[256];
    const char *long_key; /* values whose key ends so claim to be huge */
} shared_store_t;

static ucc_status_t shared_get(void *data, const char *key, void *value, size_t capacity,
                               size_t *size)
{
    shared_store_t *store = data;

    for (int i = 0; i < store->n_entries; i++) {
        if (store->entries[i].is_set && strcmp(store->entries[i].key, key) == 0) {
            *size = store->entries[i].size;
            memcpy(value, store->entries[i].value, *size < capacity ? *size : capacity);
            *size = store->long_key && strstr(key, store->long_key) ? SIZE_MAX : *size;
            return UCC_OK;
        }
    }
    return UCC_INPROGRESS;
}

static ucc_status_t shared_set(void *data, const char *key, const void *value, size_t size)
{
    shared_store_t *store = data;
    size_t old_size;

    CHECKF(shared_get(data, key, &old_size, 0, &old_size) != UCC_OK, "%s was set twice", key);
    int i = store->n_entries++;
    CHECK(i < (int)TEST_LENGTH(store->entries) && size <= sizeof store->entries[i].value);
    snprintf(store->entries[i].key, sizeof store->entries[i].key, "%s", key);
    memcpy(store->entries[i].value, value, size);
    store->entries[i].size = size;
    store->entries[i].is_set = true;
    return UCC_OK;
}

static uccx_params_t with_shared_store(const test_rank_t *self)
{
    return (uccx_params_t){
        .mask = UCCX_PARAM_FIELD_RANK | UCCX_PARAM_FIELD_STORE,
        .rank = self->rank,
        .size = self->size,
        .store = {shared_set, shared_get, self->arg},
    };
}

static void start_over_callbacks(test_rank_t *self)
{
    uccx_params_t params = with_shared_store(self);

    for (int i = 0; i < 3; i++) {
        ucc_team_h team;
        CHECK_OK(uccx_init_with(&params, &team));
        check_team(team, self->rank, self->size, i);
        CHECK_OK(uccx_finalize(team));
    }
}

TEST(startup, uses_the_callers_store_repeatedly)
{
    test_job_t job = {.ranks = 3, .arg = test_shared(sizeof(shared_store_t))};
    CHECK_STREQ(test_spawn(&job, start_over_callbacks), "");
}

static void meet_a_long_value(test_rank_t *self)
{
    uccx_params_t params = with_shared_store(self);
    ucc_team_h team;

    CHECK_STATUS(uccx_init_with(&params, &team), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "the store has 18446744073709551615 bytes");
}

TEST(startup, does_not_trust_a_values_length)
{
    static const char *const keys[] = {".1.1", ".1.all"};

    for (size_t i = 0; i < TEST_LENGTH(keys); i++) {
        shared_store_t *store = test_shared(sizeof *store);
        store->long_key = keys[i];
        test_spawn(&(test_job_t){.ranks = 2, .arg = store}, meet_a_long_value);
    }
}

static ucc_status_t set_and_die_later(void *data, const char *key, const void *value, size_t size)
{
    if (strstr(key, ".2.1")) {
        raise(SIGKILL);
    }
    return shared_set(data, key, value, size);
}

static void die_between_rounds(test_rank_t *self)
{
    uccx_params_t params = with_shared_store(self);
    ucc_team_h team;

    params.store.set = set_and_die_later;
    CHECK_STATUS(uccx_init_with(&params, &team), UCC_ERR_NO_MESSAGE);
    CHECK_CONTAINS(test_stderr(), test_format("rank 1 (pid %d on ", test_rank_pid(1)));
}

TEST(startup, names_a_rank_that_dies_while_the_context_is_made)
{
    test_job_t job = {.ranks = 3, .arg = test_shared(sizeof(shared_store_t)), .killed = 2};
    test_spawn(&job, die_between_rounds);
}
