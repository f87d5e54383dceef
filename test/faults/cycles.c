/* Making and destroying things over and over uses nothing up. */
#include "faults/faults.h"

#include <unistd.h>

enum { MAX_LATE_BLOCKS = 4, MAX_LATE_BLOCK_BYTES = 64 << 10 };

static long resident_kib(void)
{
    long pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(statm && fscanf(statm, "%*d %ld", &pages) == 1);
    fclose(statm);
    return pages * (sysconf(_SC_PAGESIZE) / 1024);
}

static void check_flat(test_rank_t *self, void (*cycle)(test_rank_t *, int), int warm_up,
                       int cycles)
{
    for (int i = 0; i < warm_up; i++) {
        cycle(self, i);
    }
    test_barrier();
    usage_t before = usage_now();
    long resident = resident_kib();
    test_barrier();
    for (int i = 0; i < cycles; i++) {
        cycle(self, i);
    }
    test_barrier();
    usage_t after = usage_now();
    resident = resident_kib() - resident;
    if (self->rank == 0 && !test_is_sanitized()) {
        printf(
            "%d cycles: %+ld heap blocks, %+ld heap bytes, %+ld KiB resident, %+ld descriptors\n",
            cycles, after.heap_blocks - before.heap_blocks, after.heap_bytes - before.heap_bytes,
            resident, after.descriptors - before.descriptors);
    }
    /* A context's pools grow at each new peak, and the warm-up's timing may not reach the last. */
    long pooled = self->team ? after.heap_blocks - before.heap_blocks : 0;
    if (pooled > 0 && pooled <= MAX_LATE_BLOCKS) {
        before.heap_blocks += pooled;
        before.heap_bytes += pooled * MAX_LATE_BLOCK_BYTES;
    }
    usage_check(before, true);
    CHECKF(test_is_sanitized() || resident < 1024, "%ld KiB more are resident", resident);
}

static void team_cycle(test_rank_t *self, int number)
{
    ucc_team_h team;
    CHECK_OK(team_make(self, self->context, number % 2, &team));
    CHECK_OK(team_sum(team, number % 50 == 0 ? SUM_MAX_COUNT : 1 + number % 7));
    team_end(self->context, team);
}

static void cycle_teams(test_rank_t *self)
{
    check_flat(self, team_cycle, 100, test_is_sanitized() ? 500 : 10000);
}

TEST(cycles, of_10000_teams)
{
    CHECK_STREQ(test_team(&(test_job_t){.ranks = 2, .timeout = 110}, cycle_teams), "");
}

static void library_cycle(test_rank_t *self, int number)
{
    ucc_lib_h lib = test_lib_create(number % 2 ? UCC_THREAD_MULTIPLE : UCC_THREAD_SINGLE);
    self->context = test_context_create(lib, &self->oob);
    team_cycle(self, number);
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(lib));
}

static void cycle_libraries(test_rank_t *self)
{
    check_flat(self, library_cycle, 10, test_is_long() ? 1000 : 100);
}

TEST(cycles, of_100_libraries)
{
    CHECK_STREQ(test_spawn(&(test_job_t){.ranks = 3}, cycle_libraries), "");
    test_job_t threaded = {.ranks = 2, .env = {"UCC_PROGRESS_THREAD=y", "UCC_WAIT=sleep"}};
    CHECK_STREQ(test_spawn(&threaded, cycle_libraries), "");
}

/* The team has an id of its own, and ends with a message that nobody receives. */
static void orphan_cycle(test_rank_t *self, int number)
{
    static uint64_t id;
    static char data[2000];
    ucc_team_params_t params = {.mask = UCC_TEAM_PARAM_FIELD_ID, .id = id++};
    ucc_coll_args_t bcast = {.coll_type = UCC_COLL_TYPE_BCAST,
                             .src.info = {data, sizeof data, UCC_DT_INT8}};
    ucc_team_h team = test_team_create(self->context, &params);

    if (self->rank == 0) {
        CHECK_OK(uccx_run(&bcast, team));
    }
    if (number % 2) {
        CHECK_OK(team_sum(self->team, 1));
    }
    team_end(self->context, team);
}

static void cycle_orphans(test_rank_t *self)
{
    check_flat(self, orphan_cycle, 4100, test_is_sanitized() ? 100 : 10000);
}

TEST(cycles, of_teams_with_ids_and_unreceived_messages)
{
    CHECK_STREQ(test_team(&(test_job_t){.ranks = 2}, cycle_orphans), "");
}

/* Rank 0 keeps its context, and meets a new one of rank 1 each time. */
static void replacement_cycle(test_rank_t *self, int number)
{
    ucc_context_h context = self->rank ? test_context_create(self->lib, NULL) : self->context;
    ucc_team_h team;

    CHECK_OK(team_make(self, context, false, &team));
    CHECK_OK(team_sum(team, number % 3 ? 100 : SUM_MAX_COUNT));
    team_end(context, team);
    CHECK_OK(self->rank ? ucc_context_destroy(context) : UCC_OK);
    test_barrier();
}

static void cycle_replacements(test_rank_t *self)
{
    check_flat(self, replacement_cycle, 30, 300);
}

TEST(cycles, of_more_replaced_peers_than_a_segment_has_room_for)
{
    CHECK_STREQ(test_team(&(test_job_t){.ranks = 2}, cycle_replacements), "");
}
