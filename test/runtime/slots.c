/* tl/shm's slot rings, which a team has once it is busy. */
#include "runtime/calls.h"

#include <sys/resource.h>

#define LOGGED "UCC_TL_SHM_LOG_LEVEL=debug"
#define JOINED "has joined a slot ring"

enum { RANKS = 5, MOST_LED = 16 };

static const ucc_coll_type_t kinds[] = {UCC_COLL_TYPE_BCAST, UCC_COLL_TYPE_ALLREDUCE,
                                        UCC_COLL_TYPE_BARRIER, UCC_COLL_TYPE_ALLGATHER,
                                        UCC_COLL_TYPE_FANOUT};
/* In a slot's first line, in its second, fetched with it, and around the end of the bytes. */
static const size_t counts[] = {2, 24, 25, 96, 700, 2048};

static void make_busy(ucc_team_h team)
{
    for (unsigned i = 0; i < 17; i++) {
        CHECK_OK(run_one(team, UCC_COLL_TYPE_ALLREDUCE, 2, 0, i));
    }
}

static call_t *numbered_call(const test_rank_t *self, ucc_team_h team, unsigned number)
{
    return call_new(team, kinds[number % TEST_LENGTH(kinds)], counts[number % TEST_LENGTH(counts)],
                    (int)(number / 7 % self->size), number);
}

static int rings_mapped(void)
{
    /* The pages of a ring of RANKS: its header, its slots and its bytes. */
    const size_t ring_bytes = 3 * 4096 + RANKS * (8192 + 32768);
    char *end;
    int count = 0;

    for (const char *line = test_read_file("/proc/self/maps"); *line;
         line = strchr(line, '\n') + 1) {
        size_t from = strtoull(line, &end, 16), bytes = strtoull(end + 1, NULL, 16) - from;
        const char *name = strstr(line, "/SYSV");
        count += bytes == ring_bytes && name && name < strchr(line, '\n');
    }
    return count;
}

static void earn_and_give_up(test_rank_t *self)
{
    ucc_team_h teams[MOST_LED + 1];

    for (unsigned i = 0; i < TEST_LENGTH(teams); i++) {
        teams[i] = test_team_from_oob(self->context, self->oob);
        CHECK_OK(run_one(teams[i], UCC_COLL_TYPE_ALLREDUCE, 2, 0, i));
    }
    CHECK_EQ(rings_mapped(), 0);
    for (unsigned i = 0; i < TEST_LENGTH(teams); i++) {
        make_busy(teams[i]);
    }
    CHECK_EQ(rings_mapped(), MOST_LED);
    test_team_destroy(self->context, teams[0]);
    CHECK_EQ(rings_mapped(), MOST_LED - 1);
    make_busy(teams[MOST_LED]);
    CHECK_EQ(rings_mapped(), MOST_LED);
    for (unsigned i = 1; i < TEST_LENGTH(teams); i++) {
        test_team_destroy(self->context, teams[i]);
    }
    CHECK_EQ(rings_mapped(), 0);
}

TEST(slots, only_busy_teams_have_a_ring_and_only_so_many)
{
    test_team(&(test_job_t){.ranks = RANKS}, earn_and_give_up);
}

/* More calls than slots, so that messages take both ways, and the unexpected queue. */
static void post_in_any_order(test_rank_t *self)
{
    enum { CALLS = 211 }; /* a prime */
    call_t *calls[CALLS];
    ucc_coll_req_h requests[CALLS];

    make_busy(self->team);
    for (unsigned round = 0; round < 6; round++) {
        for (unsigned i = 0; i < CALLS; i++) {
            calls[i] = numbered_call(self, self->team, round * CALLS + i);
            CHECK_OK(ucc_collective_init(&calls[i]->args, &requests[i], self->team));
        }
        /* One rank has nothing else posted until the last call has ended. */
        if (self->rank == (int)round) {
            CHECK_OK(ucc_collective_post(requests[CALLS - 1]));
            CHECK_OK(uccx_wait(requests[CALLS - 1]));
        }
        for (unsigned i = 0; i < CALLS; i++) {
            unsigned next = i * (1 + round * self->rank * 9) % CALLS;
            if (self->rank != (int)round || next != CALLS - 1) {
                CHECK_OK(ucc_collective_post(requests[next]));
            }
        }
        for (unsigned i = 0; i < CALLS; i++) {
            CHECK_OK(call_finish(calls[i], requests[i]));
        }
    }
}

TEST(slots, take_calls_in_any_order)
{
    const char *log = test_team(&(test_job_t){.ranks = RANKS, .env = {LOGGED}}, post_in_any_order);
    CHECK_EQ(test_count(log, JOINED), RANKS);
    test_team(&(test_job_t){.ranks = RANKS, .env = {"UCC_WAIT=sleep"}}, post_in_any_order);
}

/* Slot numbers are 16 bits wide. */
static void go_round_many_times(test_rank_t *self)
{
    make_busy(self->team);
    for (int32_t i = 0; i < 70000; i++) {
        int32_t words[40] = {[0] = self->rank ? -1 : i, [39] = self->rank ? -1 : ~i};
        ucc_coll_args_t args = {
            .coll_type = i % 32 ? UCC_COLL_TYPE_BCAST : UCC_COLL_TYPE_BARRIER,
            .src.info = {words, i % 3 ? 40 : 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST}};
        CHECK_OK(uccx_run(&args, self->team));
        CHECK(i % 32 == 0 || (words[0] == i && words[39] == (i % 3 || !self->rank ? ~i : -1)));
    }
}

TEST(slots, go_round_many_times)
{
    test_team(&(test_job_t){.ranks = 4}, go_round_many_times);
}

/* The root's team is gone before its readers look. */
static void read_late(test_rank_t *self)
{
    ucc_team_h team = test_team_from_oob(self->context, self->oob);

    make_busy(team);
    if (self->rank != 0) {
        test_barrier();
    }
    for (unsigned i = 0; i < 100; i++) {
        CHECK_OK(run_one(team, UCC_COLL_TYPE_BCAST, counts[i % 3], 0, i));
    }
    CHECK_OK(ucc_team_destroy(team));
    if (self->rank == 0) {
        test_barrier();
    }
}

TEST(slots, outlast_the_team_of_their_writer)
{
    test_team(&(test_job_t){.ranks = RANKS}, read_late);
}

static void disagree(test_rank_t *self)
{
    static const struct {
        ucc_coll_type_t kind;
        size_t count;
        const char *message;
    } odd_calls[] = {{UCC_COLL_TYPE_ALLREDUCE, 8, "the count differs"},
                     {UCC_COLL_TYPE_ALLREDUCE, 500000, "the count differs"},
                     {UCC_COLL_TYPE_ALLTOALL, 9, "the collective differs"}};
    atomic_int *done = self->arg;

    for (unsigned i = 0; i < TEST_LENGTH(odd_calls); i++) {
        ucc_team_h team = test_team_from_oob(self->context, self->oob);
        make_busy(team);
        test_barrier();
        CHECK_STATUS(self->rank == 3 ? run_one(team, odd_calls[i].kind, odd_calls[i].count, 0, i)
                                     : run_one(team, UCC_COLL_TYPE_ALLREDUCE, 9, 0, i),
                     UCC_ERR_INVALID_PARAM);
        CHECK_CONTAINS(uccx_team_error(team), odd_calls[i].message);
        CHECK_CONTAINS(uccx_team_error(team), "rank 3 passed");
        meet(self->context, done, (int)(i + 1) * self->size);
        CHECK_OK(ucc_team_destroy(team));
    }
}

TEST(slots, name_a_mismatch)
{
    test_team(&(test_job_t){.ranks = RANKS, .arg = test_shared(sizeof(atomic_int))}, disagree);
}

static void lose_the_maker(test_rank_t *self)
{
    make_busy(self->team);
    test_barrier();
    if (self->rank == 0) {
        die();
    }
    CHECK_STATUS(run_one(self->team, UCC_COLL_TYPE_ALLREDUCE, 9, 0, 0), UCC_ERR_NO_MESSAGE);
    CHECK_CONTAINS(uccx_team_error(self->team), "rank 0 on ");
    CHECK_CONTAINS(uccx_team_error(self->team), "has died");
    meet(self->context, self->arg, self->size - 1);
}

TEST(slots, name_a_death)
{
    test_team(&(test_job_t){.ranks = RANKS, .killed = 1, .arg = test_shared(sizeof(atomic_int))},
              lose_the_maker);
}

/* A sanitizer needs more address space all the time. */
#ifndef TUTTI_SANITIZED

static void go_without(test_rank_t *self)
{
    struct rlimit usual, tight;

    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_ALLREDUCE, 2, 0, 0));
    CHECK_EQ(getrlimit(RLIMIT_AS, &usual), 0);
    tight = (struct rlimit){self->rank == *(int *)self->arg ? 0 : usual.rlim_cur, usual.rlim_max};
    CHECK_EQ(setrlimit(RLIMIT_AS, &tight), 0);
    for (int i = 0; i < 17; i++) {
        CHECK_OK(uccx_run(&(ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_BARRIER}, self->team));
    }
    CHECK_EQ(setrlimit(RLIMIT_AS, &usual), 0);
    for (unsigned i = 0; i < 100; i++) {
        CHECK_OK(call_run(numbered_call(self, self->team, i), self->team));
    }
}

TEST(slots, are_done_without_if_a_rank_cannot_map_them)
{
    for (int rank = 0; rank < 2; rank++) {
        test_job_t job = {.ranks = RANKS, .arg = &rank, .env = {LOGGED}};
        CHECK_EQ(test_count(test_team(&job, go_without), "goes without a slot ring"), 1);
    }
}

#endif
