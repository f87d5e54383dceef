/* New processes join a running team. TUTTI_REPLACEMENTS sets how many ranks one job replaces. */
#include "net/wires.h"
#include "runtime/calls.h"

#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 9000, PATIENCE = 40 };

static int count_entries(const char *path)
{
    DIR *listing = opendir(path);
    int count = -2;

    CHECK(listing);
    while (readdir(listing)) {
        count++;
    }
    closedir(listing);
    return count;
}

static ucc_team_h start(int rank, int size, bool joins, const uccx_store_t *store)
{
    uccx_params_t params = {UCCX_PARAM_FIELD_RANK | (store ? UCCX_PARAM_FIELD_STORE : 0), rank,
                            size, store ? *store : (uccx_store_t){0}};
    ucc_team_h team;

    CHECK_OK(joins ? uccx_join(&params, &team) : uccx_init_with(&params, &team));
    return team;
}

static void grow(ucc_team_h *team, int size, double seconds, const uccx_store_t *store)
{
    ucc_team_h grown;

    CHECK_OK(uccx_team_grow(*team, size, seconds, store, &grown));
    CHECK_OK(ucc_team_destroy(*team));
    *team = grown;
}

static bool works(ucc_team_h team, unsigned salt)
{
    return run_one(team, UCC_COLL_TYPE_ALLTOALL, COUNT, 0, salt) == UCC_OK &&
           run_one(team, UCC_COLL_TYPE_ALLREDUCE, COUNT, 0, salt + 1) == UCC_OK;
}

static void expect_place(ucc_team_h team, int rank, int size)
{
    CHECK_EQ(uccx_team_rank(team), rank);
    CHECK_EQ(uccx_team_size(team), size);
    CHECK(works(team, size));
}

/* Runs a rank in a child, and again in a new one whenever that is killed. */
static void keep_rank_filled(test_rank_t *self, void (*body)(test_rank_t *self, bool joins))
{
    int status = 0;

    do {
        pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            body(self, status != 0);
            _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child);
    } while (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    CHECK_EQ(status, 0);
}

/* ---- At the end ---- */

static void grow_from_one_to_five(test_rank_t *self)
{
    ucc_team_h team = start(self->rank, 1, self->rank > 0, NULL);

    for (int size = 2; size <= 5; size += 1 + (size == 3)) {
        if ((int)uccx_team_size(team) < size) {
            grow(&team, size, PATIENCE, NULL);
        }
        if (self->rank < size) {
            expect_place(team, self->rank, size);
        }
    }
    CHECK_OK(uccx_finalize(team));
}

static void takes_newcomers_from_this_host_and_then_from_others(const char *wire)
{
    test_job_t job = {
        .ranks = 5,
        .hosts = 3,
        .host_of = (int[]){0, 0, 1, 2, 0},
        .env = {"UCC_STORE=store", "UCC_WAIT=sleep", test_format("UCC_TLS=%s,shm,self", wire)}};

    CHECK_LACKS(test_spawn(&job, grow_from_one_to_five), "error");
    CHECK_EQ(count_entries("store"), 0);
}
TEST_ANY_WIRE(grow, takes_newcomers_from_this_host_and_then_from_others)

TEST(grow, does_not_warn_of_a_newcomer_that_has_yet_to_open_the_network)
{
    test_job_t job = {.ranks = 5, .env = {"UCC_STORE=store", "UCC_WAIT=sleep", "UCC_TLS=tcp,self"}};
    CHECK_LACKS(test_spawn(&job, grow_from_one_to_five), "not available");
}

static void leave_a_gap(test_rank_t *self)
{
    ucc_team_h first = start(self->rank, 2, self->rank >= 2, NULL), team = first;

    if (self->rank < 2) {
        CHECK_OK(uccx_team_grow(first, 2, PATIENCE, NULL, &team));
        expect_place(first, self->rank, 2);
    }
    while (uccx_team_size(team) == 2) {
        grow(&team, 5, 0, NULL);
    }
    expect_place(team, self->rank == 3 ? 2 : self->rank, 3);
    CHECK_OK(uccx_finalize(team));
    CHECK_STATUS(uccx_finalize(first), UCC_ERR_INVALID_PARAM);
}

static void all_but_rank_2_leave_a_gap(test_rank_t *self)
{
    if (self->rank != 2) {
        leave_a_gap(self);
    }
}

TEST(grow, goes_on_with_those_that_have_come)
{
    test_spawn(&(test_job_t){.ranks = 4, .env = {"UCC_STORE=store"}}, all_but_rank_2_leave_a_gap);
}

/* ---- Failures during a join ---- */

/* A store of the caller's, which takes each key once, and whose user dies at a chosen step. */
typedef struct {
    int victim, fatal_set;
    bool after_set; /* at its next look at the store */
    atomic_bool has_struck;
    atomic_int n_done;
} plot_t;

static plot_t *armed;

static void strike(void)
{
    armed->has_struck = true;
    die();
}

static ucc_status_t store_set(void *data, const char *key, const void *value, size_t size)
{
    char draft[32];

    if (armed && --armed->fatal_set == 0 && !armed->after_set) {
        strike();
    }
    snprintf(draft, sizeof draft, "draft.%d", getpid());
    FILE *file = fopen(draft, "w");
    CHECK(file && fwrite(value, 1, size, file) == size && fclose(file) == 0);
    CHECKF(link(draft, key) == 0, "%s is set twice", key);
    return unlink(draft) == 0 ? UCC_OK : UCC_ERR_NO_RESOURCE;
}

static ucc_status_t store_get(void *data, const char *key, void *value, size_t room, size_t *size)
{
    if (armed && armed->fatal_set <= 0) {
        strike();
    }
    FILE *file = fopen(key, "r");
    if (!file) {
        return UCC_INPROGRESS;
    }
    CHECK((fread(value, 1, room, file) > 0 || feof(file) || room == 0) &&
          fseek(file, 0, SEEK_END) == 0);
    *size = ftell(file);
    fclose(file);
    return UCC_OK;
}

static void lose_a_rank_while_growing(test_rank_t *self, bool is_replacement)
{
    const uccx_store_t store = {store_set, store_get};
    plot_t *plot = self->arg, *own = self->rank == plot->victim && !is_replacement ? plot : NULL;

    armed = self->rank >= 3 ? own : NULL;
    ucc_team_h team = start(self->rank, 3, is_replacement || self->rank >= 3, &store);
    armed = own;
    while (uccx_team_size(team) < 5 || !works(team, 1)) {
        grow(&team, 5, PATIENCE, &store);
    }
    expect_place(team, self->rank, 5);
    meet(uccx_team_context(team), &plot->n_done, 5);
    CHECK_OK(uccx_finalize(team));
}

static void keep_growing(test_rank_t *self)
{
    keep_rank_filled(self, lose_a_rank_while_growing);
}

/* A newcomer sets its application and four values; rank 0 two invitations and four results. */
static void kill_at_each_step(int victim, int n_sets)
{
    for (int step = 0; step < 2 * n_sets; step++) {
        plot_t *plot = test_shared(sizeof *plot);
        *plot = (plot_t){victim, step / 2 + 1, step % 2};
        if (!test_is_long() && step % 3 != (2 * n_sets - 1) % 3) {
            continue;
        }
        test_note("rank %d dies at step %d", victim, step);
        CHECK_EQ(TEST_RUN("sh", "-c", "rm -f tutti.*").status, 0);
        test_spawn(&(test_job_t){.ranks = 5, .arg = plot, .env = {"UCC_WAIT=sleep"}}, keep_growing);
        CHECK(plot->has_struck);
    }
}

TEST(grow, survives_the_death_of_a_newcomer_at_any_step)
{
    kill_at_each_step(3, 5);
}

TEST(grow, survives_the_death_of_rank_0_at_any_step)
{
    kill_at_each_step(0, 5);
}

static void meet_a_bad_newcomer(test_rank_t *self)
{
    ucc_team_h team;

    if (self->rank == 2) {
        setenv("UCC_CHECK", "y", true);
        CHECK_STATUS(uccx_join(&(uccx_params_t){UCCX_PARAM_FIELD_RANK, 2}, &team),
                     UCC_ERR_INVALID_PARAM);
        ++*(atomic_int *)self->arg;
        return;
    }
    team = start(self->rank, 2, false, NULL);
    for (int32_t is_over = false; !is_over;) {
        ucc_coll_args_t args = {.coll_type = UCC_COLL_TYPE_BCAST,
                                .src.info = {&is_over, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST}};
        grow(&team, 3, 0.1, NULL);
        expect_place(team, self->rank, 2);
        is_over = *(atomic_int *)self->arg;
        CHECK_OK(uccx_run(&args, team));
    }
    CHECK_OK(uccx_finalize(team));
}

TEST(grow, turns_away_a_newcomer_with_other_settings)
{
    test_job_t job = {
        .ranks = 3, .arg = test_shared(sizeof(atomic_int)), .env = {"UCC_STORE=store"}};
    CHECK_CONTAINS(test_spawn(&job, meet_a_bad_newcomer),
                   "UCC_CHECK must be the same on all ranks");
}

TEST(grow, refuses_bad_arguments_and_a_join_times_out)
{
    uccx_params_t params = {UCCX_PARAM_FIELD_RANK | UCCX_PARAM_FIELD_CONNECT_TIMEOUT, 7,
                            .connect_timeout = 0.1};
    ucc_team_h team, grown;

    CHECK_OK(uccx_init(&team));
    CHECK_STATUS(uccx_team_grow(team, 2, 0, NULL, &grown), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "UCC_STORE is not set");
    setenv("UCC_STORE", "store", true);
    CHECK_STATUS(uccx_team_grow(team, 0, 0, NULL, &grown), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(uccx_team_grow(team, 2, -1, NULL, &grown), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(uccx_team_grow(team, 2, 0, &(uccx_store_t){0}, &grown), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(uccx_team_grow(NULL, 2, 0, NULL, &grown), UCC_ERR_INVALID_PARAM);
    CHECK_OK(uccx_team_grow(team, 2, 0, NULL, &grown));
    CHECK_STATUS(uccx_team_grow(team, 2, 0, NULL, &grown), UCC_ERR_INVALID_PARAM);
    expect_place(grown, 0, 1);
    CHECK_OK(uccx_finalize(grown));

    CHECK_STATUS(uccx_join(NULL, &team), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "UCC_RANK is not set");
    CHECK_STATUS(uccx_join(&params, &team), UCC_ERR_TIMED_OUT);
    CHECK_CONTAINS(test_stderr(), "rank 7 was not taken into a team within 0.1 s");
    CHECK_EQ(count_entries("store"), 0);
    setenv("UCC_JOIN", "perhaps", true);
    CHECK_STATUS(uccx_init(&team), UCC_ERR_INVALID_PARAM);
}

/* ---- Many replacements ---- */

enum { WITNESS = 1, WARM_UP = 6 };

typedef struct {
    long heap_kib, resident_kib, descriptors, segments;
} usage_t;

typedef struct {
    int wanted;
    atomic_int deaths, n_done;
    usage_t warm, last;
} marathon_t;

/* The allocator counts its cache of small free blocks as in use, so that is made always full. */
static void fill_allocator_cache(void)
{
    void *volatile blocks[32];

    for (size_t bytes = 24; bytes <= 1032; bytes += 16) {
        for (unsigned i = 0; i < TEST_LENGTH(blocks); i++) {
            blocks[i] = malloc(bytes);
        }
        for (unsigned i = 0; i < TEST_LENGTH(blocks); i++) {
            free(blocks[i]);
        }
    }
}

static usage_t measure_usage(void)
{
    fill_allocator_cache();
    struct mallinfo2 heap = mallinfo2();
    usage_t usage = {(long)(heap.uordblks + heap.hblkhd) / 1024,
                     .descriptors = count_entries("/proc/self/fd")};
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[512];
    long ids[64];

    while (fgets(line, sizeof line, maps)) {
        long id;
        if (strstr(line, "/SYSV") && sscanf(line, "%*s %*s %*s %*s %ld", &id) == 1) {
            long known = 0; /* a segment may be mapped in several parts */
            while (known < usage.segments && ids[known] != id) {
                known++;
            }
            CHECK(known < (long)TEST_LENGTH(ids));
            ids[known] = id;
            usage.segments += known == usage.segments;
        }
        usage.resident_kib += strncmp(line, "Rss:", 4) == 0 ? strtol(line + 4, NULL, 10) : 0;
    }
    fclose(maps);
    return usage;
}

/* All ranks but the witness die in turn. Most of them abort the team first, to save time. */
static void run_marathon(test_rank_t *self, bool joins)
{
    marathon_t *marathon = self->arg;
    ucc_team_h team = start(self->rank, self->size, joins, NULL);

    for (int deaths;; grow(&team, self->size, PATIENCE, NULL)) {
        deaths = marathon->deaths;
        expect_place(team, self->rank, self->size);
        if (self->rank == WITNESS && (deaths == WARM_UP || deaths == marathon->wanted)) {
            *(deaths == WARM_UP ? &marathon->warm : &marathon->last) = measure_usage();
        }
        meet(uccx_team_context(team), &marathon->n_done, (deaths + 1) * self->size);
        if (deaths == marathon->wanted) {
            break;
        }
        if (self->rank == (WITNESS + 1 + deaths % (self->size - 1)) % self->size) {
            marathon->deaths++;
            CHECK(deaths % 10 == 0 || uccx_team_abort(team, NULL) == UCC_OK);
            die();
        }
        CHECK(!works(team, deaths));
    }
    CHECK_OK(uccx_finalize(team));
}

static void keep_running(test_rank_t *self)
{
    keep_rank_filled(self, run_marathon);
}

static void replace_ranks(int usual_count, int hosts, const char *transports)
{
    const char *wanted = getenv("TUTTI_REPLACEMENTS");
    marathon_t *marathon = test_shared(sizeof *marathon);
    const usage_t *warm = &marathon->warm, *last = &marathon->last;

    marathon->wanted = wanted ? (int)strtol(wanted, NULL, 10) : usual_count;
    test_job_t job = {.ranks = 4,
                      .hosts = hosts,
                      .arg = marathon,
                      .timeout = 60 + 3 * marathon->wanted,
                      .env = {"UCC_STORE=store", "UCC_WAIT=sleep", transports}};
    test_set_timeout(job.timeout + 10);
    test_spawn(&job, keep_running);
    printf("after %d and %d replacements: heap %ld and %ld KiB, resident %ld and %ld KiB, %ld and "
           "%ld descriptors, %ld and %ld segments\n",
           WARM_UP, marathon->wanted, warm->heap_kib, last->heap_kib, warm->resident_kib,
           last->resident_kib, warm->descriptors, last->descriptors, warm->segments,
           last->segments);
    CHECK_EQ(marathon->deaths, marathon->wanted);
    CHECK(last->segments > 0 && last->segments <= warm->segments);
    CHECK(last->descriptors <= warm->descriptors + (hosts ? 6 : 0));
    CHECK(last->heap_kib <= warm->heap_kib + (hosts ? 4096 : 8));
    CHECK(test_is_sanitized() || last->resident_kib <= warm->resident_kib + 4096);
    CHECK(!test_is_long() || test_is_sanitized() ||
          last->resident_kib <= warm->resident_kib + 4096);
    CHECK_EQ(count_entries("store"), 0);
}

TEST(replacements, on_one_host_leave_nothing_behind)
{
    replace_ranks(test_is_long() ? 1000 : 21, 0, NULL);
}

static void across_hosts_leave_nothing_behind(const char *wire)
{
    replace_ranks(test_is_long() ? 200 : 12, 2, test_format("UCC_TLS=%s,shm,self", wire));
}
TEST_ON_WIRE(replacements, across_hosts_leave_nothing_behind, tcp, WIRE_ALWAYS)
TEST_ON_WIRE(replacements, across_hosts_leave_nothing_behind, ucp, WIRE_IF_LONG)
TEST_ON_WIRE(replacements, across_hosts_leave_nothing_behind, ofi, WIRE_IF_LONG)
