/* Dead, stopped and unreachable ranks, mismatches and timeouts, between simulated hosts. */
#include "net/wires.h"

#include <ucc/api/uccx.h>

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SMALL = 16, LARGE = 1 << 20 }; /* elements */

static const char *run(const char *transport, test_job_t job, test_rank_fn *body)
{
    job.env[2] = job.env[1];
    job.env[1] = job.env[0];
    job.env[0] = test_format("UCC_TLS=%s,self", transport);
    job.hosts = job.ranks;
    job.timeout = 30;
    return test_team(&job, body);
}

static void *kill_soon(void *unused)
{
    test_sleep(0.05);
    raise(SIGKILL);
    return NULL;
}

static void die_mid_collective(test_rank_t *self)
{
    pthread_t killer;
    CHECK_OK(checked_sum(self, SMALL));
    test_barrier();
    CHECK(self->rank != 1 || pthread_create(&killer, NULL, kill_soon, NULL) == 0);
    double start = test_now();
    ucc_status_t status;
    while ((status = checked_sum(self, LARGE)) == UCC_OK) {
        start = test_now();
    }
    CHECK_STATUS(status, UCC_ERR_NO_MESSAGE);
    CHECK(test_now() - start < 5);
    CHECK_CONTAINS(uccx_team_error(self->team), "rank 1 on host1");
    CHECK_CONTAINS(uccx_team_error(self->team), "allreduce");

    test_rank_t survivor = *self;
    CHECK_OK(uccx_team_shrink(self->team, &survivor.team));
    survivor.rank = (int)uccx_team_rank(survivor.team);
    survivor.size = (int)uccx_team_size(survivor.team);
    CHECK_EQ(survivor.size, self->size - 1);
    CHECK_OK(checked_sum(&survivor, LARGE));
    test_team_destroy(self->context, survivor.team);
}

static void survivors_name_the_dead_and_carry_on(const char *transport)
{
    const char *log = run(transport, (test_job_t){.ranks = 4, .killed = 2}, die_mid_collective);
    CHECK_EQ(test_count(log, "rank 1 on host1"), 3);
}
TEST_EACH_WIRE(faults, survivors_name_the_dead_and_carry_on)

/* Rank 0 has a send half written, and data left to read, so that a write meets the reset. */
static void die_while_both_send(test_rank_t *self)
{
    enum { N_MESSAGES = 2 };
    int32_t *buffer = test_alloc(sizeof *buffer * 2 * N_MESSAGES * LARGE);
    ucc_coll_req_h requests[2 * N_MESSAGES];
    CHECK_OK(checked_sum(self, SMALL));
    for (int i = 0; i < 2 * N_MESSAGES; i++) {
        ucc_coll_buffer_info_t part = {buffer + (size_t)i * LARGE, LARGE, UCC_DT_INT32,
                                       UCC_MEMORY_TYPE_HOST};
        CHECK_OK(i % 2 ? uccx_send_init(&part, !self->rank, 0, &requests[i], self->team)
                       : uccx_recv_init(&part, !self->rank, 0, &requests[i], self->team));
        CHECK_OK(ucc_collective_post(requests[i]));
    }
    for (int turn = 0; turn < 40; turn++) {
        test_barrier();
        for (int i = 0; turn % 2 == self->rank && i < 4; i++) {
            ucc_context_progress(self->context);
        }
    }
    if (self->rank == 1) {
        raise(SIGKILL);
    }
    test_sleep(0.3);
    CHECK_STATUS(test_wait(self->context, requests[2 * N_MESSAGES - 1]), UCC_ERR_NO_MESSAGE);
    for (int i = 0; i < 2 * N_MESSAGES; i++) {
        test_wait(self->context, requests[i]);
        CHECK_OK(ucc_collective_finalize(requests[i]));
    }
    test_free(buffer);
}

static void a_death_amid_a_write_is_survived(const char *transport)
{
    run(transport,
        (test_job_t){.ranks = 2, .killed = 2, .env = {"UCX_TCP_SNDBUF=16k", "UCX_TCP_RCVBUF=16k"}},
        die_while_both_send);
}
TEST_ON_WIRE(faults, a_death_amid_a_write_is_survived, ucp, WIRE_ALWAYS)

/* Rank 2 waits only for rank 1, which waits for rank 0. */
static void wait_in_a_chain(test_rank_t *self)
{
    test_barrier();
    if (self->rank == 0) {
        raise(SIGKILL);
    }
    int32_t value;
    ucc_coll_req_h request;
    double start = test_now();
    CHECK_OK(
        uccx_recv_init(&(ucc_coll_buffer_info_t){&value, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                       self->rank - 1, 0, &request, self->team));
    CHECK_OK(ucc_collective_post(request));
    CHECK_STATUS(test_wait(self->context, request), UCC_ERR_NO_MESSAGE);
    CHECK(test_now() - start < 5);
    CHECK_OK(ucc_collective_finalize(request));
    CHECK_CONTAINS(uccx_team_error(self->team), "rank 0 on host0");
}

static void waiting_on_a_survivor_fails_too(const char *transport)
{
    run(transport, (test_job_t){.ranks = 3, .killed = 1}, wait_in_a_chain);
}
TEST_ANY_WIRE(faults, waiting_on_a_survivor_fails_too)

static void stop_for_longer_than_the_link_timeout(test_rank_t *self)
{
    pid_t rank = getpid();
    if (self->rank == 1 && fork() == 0) {
        kill(rank, SIGSTOP);
        test_sleep(3);
        kill(rank, SIGCONT);
        _exit(0);
    }
    test_sleep(self->rank == 1 ? 0.1 : 0);
    CHECK_OK(checked_sum(self, LARGE));
}

static void a_stopped_rank_is_not_dead(const char *transport)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_LINK_TIMEOUT=2s", "UCC_WAIT=sleep"}};
    CHECK_STREQ(run(transport, job, stop_for_longer_than_the_link_timeout), "");
}
TEST_ANY_WIRE(faults, a_stopped_rank_is_not_dead)

static void cut_briefly_then_for_good(test_rank_t *self)
{
    CHECK_OK(checked_sum(self, SMALL));
    test_barrier();
    if (self->rank == 1) {
        test_link_cut(1);
    }
    test_barrier();
    if (self->rank == 1) {
        test_sleep(0.4);
        test_link_restore(1);
    }
    CHECK_OK(checked_sum(self, SMALL));
    test_barrier();
    if (self->rank == 1) {
        test_link_cut(1);
    }
    test_barrier();
    double start = test_now();
    CHECK_STATUS(checked_sum(self, LARGE), UCC_ERR_NO_MESSAGE);
    CHECK(test_now() - start > 1.5 && test_now() - start < 10);
    CHECK_CONTAINS(uccx_team_error(self->team), "UCC_LINK_TIMEOUT");
}

static void a_cut_link_is_reported_after_the_limit(const char *transport)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_LINK_TIMEOUT=2s", "UCC_WAIT=sleep"}};
    run(transport, job, cut_briefly_then_for_good);
}
TEST_ANY_WIRE(faults, a_cut_link_is_reported_after_the_limit)

static const char *const mismatched_fields[] = {"count", "operation", "datatype", "collective"};

static void disagree_on_each_field(test_rank_t *self)
{
    for (size_t field = 0; field < TEST_LENGTH(mismatched_fields); field++) {
        test_note("%s", mismatched_fields[field]);
        test_rank_t member = *self;
        member.team = test_team_from_oob(self->context, self->oob);
        size_t count = field == 0 && self->rank == 1 ? LARGE : SMALL;
        int32_t *buffer = test_alloc(count * sizeof *buffer);
        ucc_coll_args_t args = sum_of(buffer, count);
        if (self->rank == 1) {
            args.op = field == 1 ? UCC_OP_MAX : args.op;
            args.dst.info.datatype = field == 2 ? UCC_DT_FLOAT32 : UCC_DT_INT32;
            args.coll_type = field == 3 ? UCC_COLL_TYPE_BARRIER : args.coll_type;
        }
        CHECK_STATUS(test_collective(&member, &args), UCC_ERR_INVALID_PARAM);
        const char *error = uccx_team_error(member.team);
        CHECK_CONTAINS(error, mismatched_fields[field]);
        CHECK_CONTAINS(error, "rank 0");
        CHECK_CONTAINS(error, "rank 1");
        test_free(buffer);
        test_team_destroy(self->context, member.team);
    }
    CHECK_OK(checked_sum(self, LARGE));
}

static void mismatches_are_named(const char *transport)
{
    run(transport, (test_job_t){.ranks = 2}, disagree_on_each_field);
    run(transport, (test_job_t){.ranks = 2, .env = {"UCC_CHECK=y"}}, disagree_on_each_field);
}
TEST_ANY_WIRE(faults, mismatches_are_named)

/* Each rank only sends, so nothing that is free could tell. */
static void both_think_they_are_the_root(test_rank_t *self)
{
    int32_t value = self->rank;
    ucc_coll_args_t args = sum_of(&value, 1);
    args.coll_type = UCC_COLL_TYPE_BCAST;
    args.root = self->rank;
    CHECK_STATUS(test_collective(self, &args), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(uccx_team_error(self->team), "root");
}

static void checking_finds_the_rest(const char *transport)
{
    run(transport, (test_job_t){.ranks = 2, .env = {"UCC_CHECK=y"}}, both_think_they_are_the_root);
}
TEST_ANY_WIRE(faults, checking_finds_the_rest)

static void time_out_before_the_peer_comes(test_rank_t *self)
{
    test_rank_t doomed = *self;
    doomed.team = test_team_from_oob(self->context, self->oob);
    if (self->rank == 0) {
        size_t bytes = LARGE * sizeof(int32_t);
        void *buffer =
            mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ucc_coll_args_t args = sum_of(buffer, LARGE);
        args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
        args.timeout = 0.3;
        CHECK_STATUS(test_collective(&doomed, &args), UCC_ERR_TIMED_OUT);
        CHECK_EQ(mprotect(buffer, bytes, PROT_NONE), 0);
    }
    test_barrier();
    CHECK(self->rank == 0 || checked_sum(&doomed, LARGE) < 0);
    test_team_destroy(self->context, doomed.team);
    CHECK_OK(checked_sum(self, LARGE));
}

static void a_timeout_spares_buffers_and_other_teams(const char *transport)
{
    run(transport, (test_job_t){.ranks = 2}, time_out_before_the_peer_comes);
}
TEST_ANY_WIRE(faults, a_timeout_spares_buffers_and_other_teams)
