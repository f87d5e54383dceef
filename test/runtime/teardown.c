/* Timeouts, and ending things in any order. */
#include "runtime/calls.h"

#include <dirent.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    ucc_coll_type_t kind;
    size_t count;
    atomic_int gave_up, done;
} lateness_t;

/* Rank 0 gives up and reuses its buffers; only then does rank 1 come. */
static void come_late(test_rank_t *self)
{
    lateness_t *lateness = self->arg;
    call_t *call = call_new(self->team, lateness->kind, lateness->count, 0, 3);

    if (self->rank == 1) {
        meet(self->context, &lateness->gave_up, 2);
        call_run(call,
                 self->team); /* the right result or an error, with no time limit of its own */
        meet(self->context, &lateness->done, 2);
        return;
    }
    double start = test_now();
    call_limit(call, 0.2);
    CHECK_STATUS(uccx_run(&call->args, self->team), UCC_ERR_TIMED_OUT);
    CHECK(test_now() - start >= 0.2 && test_now() - start < 2);
    CHECK_CONTAINS(uccx_team_error(self->team), "timed out after 0.2 s, waiting for rank 1");
    memset(call->src, 0x11, call->src_count * sizeof(int32_t));
    memset(call->dst, 0x22, call->dst_count * sizeof(int32_t));
    meet(self->context, &lateness->gave_up, 2);
    meet(self->context, &lateness->done, 2);
    for (size_t i = 0; i < call->dst_count; i++) {
        CHECK_EQ(call->dst[i], 0x22222222);
    }
    call_end(call, UCC_ERR_TIMED_OUT);
}

TEST(timeout, leaves_the_buffers_to_the_caller)
{
    static const struct {
        ucc_coll_type_t kind;
        size_t count;
        const char *setting;
    } cases[] = {
        {UCC_COLL_TYPE_ALLREDUCE, 4, NULL},
        {UCC_COLL_TYPE_ALLREDUCE, 400000, "UCC_WAIT=sleep"},
        {UCC_COLL_TYPE_BCAST, 400000, "UCC_TL_SHM_TUNE=@single_copy"},
        {UCC_COLL_TYPE_BCAST, 400000, "UCC_TL_SHM_TUNE=@knomial"},
        {UCC_COLL_TYPE_ALLTOALL, 400000, "UCC_PROGRESS_THREAD=y"},
    };

    for (unsigned i = 0; i < TEST_LENGTH(cases); i++) {
        lateness_t *lateness = test_shared(sizeof *lateness);
        test_note("case %u", i);
        *lateness = (lateness_t){.kind = cases[i].kind, .count = cases[i].count};
        test_team(&(test_job_t){.ranks = 2, .arg = lateness, .env = {cases[i].setting}}, come_late);
    }
}

static int count_entries(const char *path)
{
    DIR *directory = opendir(path);
    int count = 0;

    CHECK(directory);
    while (readdir(directory)) {
        count++;
    }
    closedir(directory);
    return count;
}

static void note_status(void *data, ucc_status_t status)
{
    *(ucc_status_t *)data = status;
}

typedef enum { END_REQUESTS, END_TEAMS, END_CONTEXT, END_LIB } ending_t;

/* Each rank has a pending request, an unposted one and a half-made team, and its own order. */
static void end_in_some_order(test_rank_t *self)
{
    static const ending_t orders[][4] = {{END_TEAMS, END_REQUESTS, END_CONTEXT, END_LIB},
                                         {END_CONTEXT, END_REQUESTS, END_TEAMS, END_LIB},
                                         {END_LIB, END_CONTEXT, END_TEAMS, END_REQUESTS},
                                         {END_TEAMS, END_LIB, END_CONTEXT, END_REQUESTS}};
    int descriptors = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    ucc_context_h context = test_context_create(lib, &self->oob);
    ucc_team_h team = test_team_from_oob(context, self->oob), half_made;
    ucc_team_params_t lonely = {.mask = UCC_TEAM_PARAM_FIELD_ID, .id = self->rank};
    call_t *call = call_new(team, UCC_COLL_TYPE_ALLGATHERV, 100000, 0, 0);
    ucc_status_t announced = UCC_INPROGRESS;
    ucc_coll_req_h unposted, refused;
    int open_to_others;

    CHECK_OK(ucc_team_create_post(&context, 1, &lonely, &half_made));
    CHECK_OK(ucc_collective_init(&call->args, &unposted, team));
    call->args.mask |= UCC_COLL_ARGS_FIELD_TAG | UCC_COLL_ARGS_FIELD_CB;
    call->args.tag = self->rank;
    call->args.cb = (ucc_coll_callback_t){note_status, &announced};
    ucc_coll_req_h pending = call_post(call, team);
    test_barrier();
    CHECK(count_segments(&open_to_others) > 0);
    CHECK_EQ(open_to_others, 0);
    test_barrier();

    for (int i = 0; i < 4; i++) {
        switch (orders[self->rank][i]) {
        case END_REQUESTS:
            CHECK(ucc_collective_post(unposted) < 0);
            CHECK_OK(ucc_collective_finalize(unposted));
            CHECK_OK(ucc_collective_finalize(pending));
            break;
        case END_TEAMS:
            CHECK_OK(ucc_team_destroy(team));
            CHECK_OK(ucc_team_destroy(half_made));
            team = NULL;
            break;
        case END_CONTEXT:
            CHECK_OK(ucc_context_destroy(context));
            if (team) {
                CHECK_STATUS(ucc_collective_init(&call->args, &refused, team),
                             UCC_ERR_INVALID_PARAM);
                CHECK_CONTAINS(uccx_last_error(), "the context of team 0 has been destroyed");
                CHECK_STATUS(ucc_team_create_test(half_made), UCC_ERR_INVALID_PARAM);
            }
            break;
        case END_LIB:
            CHECK_OK(ucc_finalize(lib));
        }
    }
    CHECK(call_end(call, announced) < 0);
    CHECK_EQ(count_entries("/proc/self/fd"), descriptors);
    for (int i = 0; i < 200 && count_entries("/proc/self/task") > threads; i++) {
        test_sleep(0.01); /* a joined thread is listed a moment longer */
    }
    CHECK_EQ(count_entries("/proc/self/task"), threads);
    test_barrier();
    CHECK_EQ(count_segments(&open_to_others), 0);
}

TEST(teardown, returns_in_any_order_and_leaves_nothing)
{
    test_spawn(&(test_job_t){.ranks = 4, .hosts = 1}, end_in_some_order);
    test_spawn(&(test_job_t){.ranks = 4, .hosts = 1, .env = {"UCC_PROGRESS_THREAD=y"}},
               end_in_some_order);
}

/* The last rank only watches, from the same IPC namespace. */
static void all_get_killed(test_rank_t *self)
{
    static const int members[] = {0, 1, 2};
    int open_to_others;

    if (self->rank < 3) {
        ucc_oob_coll_t oob = test_oob(members, 3);
        ucc_team_h team = test_team_from_oob(test_context_create(test_lib_create(0), &oob), oob);
        CHECK_OK(run_one(team, UCC_COLL_TYPE_ALLREDUCE, 100000, 0, 0));
    }
    test_barrier();
    CHECK(count_segments(&open_to_others) > 0);
    test_barrier();
    if (self->rank < 3) {
        die();
    }
    for (double end = test_now() + 10; count_segments(&open_to_others) > 0; test_sleep(0.01)) {
        CHECK(test_now() < end);
    }
    CHECK_EQ(count_entries("/dev/shm"), 2);
}

TEST(teardown, leaves_no_shared_memory_when_every_rank_is_killed)
{
    test_spawn(&(test_job_t){.ranks = 4, .hosts = 1, .killed = 7}, all_get_killed);
}

enum { MESSAGES = 40 };

/* Rank 1 forks while messages are in its unexpected queue; rank 0 then reuses its buffers. */
static void fork_and_clean_up(test_rank_t *self)
{
    ucc_coll_req_h requests[MESSAGES];
    call_t *calls[MESSAGES];

    for (int i = 0; i < MESSAGES; i++) {
        calls[i] = call_new(self->team, UCC_COLL_TYPE_BCAST, 4000, 0, i);
        CHECK_OK(ucc_collective_init(&calls[i]->args, &requests[i], self->team));
        CHECK(self->rank == 1 || ucc_collective_post(requests[i]) == UCC_OK);
    }
    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_BARRIER, 0, 0, 0));
    if (self->rank == 1) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            for (int i = 0; i < MESSAGES; i++) {
                ucc_collective_finalize(requests[i]);
            }
            _exit(ucc_team_destroy(self->team) != UCC_OK ||
                  ucc_context_destroy(self->context) != UCC_OK);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
        test_sleep(0.8);
    }
    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_BCAST, 1000000, 0, 99));
    for (int i = 0; i < MESSAGES; i++) {
        CHECK(self->rank == 0 || ucc_collective_post(requests[i]) == UCC_OK);
        CHECK_OK(call_finish(calls[i], requests[i]));
    }
}

TEST(teardown, in_a_forked_child_does_not_touch_the_parent)
{
    test_team(&(test_job_t){.ranks = 2}, fork_and_clean_up);
}

/* As a data loader's worker might. Returns how many calls were not refused. */
static int act_as_parent(const test_rank_t *self, ucc_coll_req_h unposted, ucc_coll_req_h pending)
{
    call_t *call = call_new(self->team, UCC_COLL_TYPE_ALLREDUCE, 4, 0, 7);
    ucc_team_params_t params = {0};
    ucc_context_h context = self->context;
    ucc_coll_req_h request;
    ucc_team_h team;
    const ucc_status_t statuses[] = {
        ucc_collective_init(&call->args, &request, self->team),
        ucc_collective_post(unposted),
        uccx_wait(pending),
        ucc_context_progress(context),
        ucc_team_create_post(&context, 1, &params, &team),
        ucc_team_create_from_parent(0, 1, self->team, &team),
        uccx_team_shrink(self->team, &team),
        uccx_team_abort(self->team, "by a child"),
    };
    int accepted = !strstr(uccx_last_error(), "forked child");

    for (unsigned i = 0; i < TEST_LENGTH(statuses); i++) {
        accepted += statuses[i] != UCC_ERR_INVALID_PARAM;
    }
    return accepted;
}

static void fork_and_communicate(test_rank_t *self)
{
    call_t *first = call_new(self->team, UCC_COLL_TYPE_ALLREDUCE, 4, 0, 1);
    call_t *second = call_new(self->team, UCC_COLL_TYPE_ALLREDUCE, 4, 0, 2);
    ucc_coll_req_h pending = self->rank == 0 ? call_post(first, self->team) : NULL, unposted;

    if (self->rank == 0) {
        int status;
        CHECK_OK(ucc_collective_init(&second->args, &unposted, self->team));
        pid_t child = fork();
        if (child == 0) {
            _exit(act_as_parent(self, unposted, pending));
        }
        CHECK(waitpid(child, &status, 0) == child);
        CHECK_EQ(status, 0);
        CHECK_OK(ucc_collective_post(unposted));
    }
    test_barrier();
    CHECK_OK(call_finish(first, pending ? pending : call_post(first, self->team)));
    CHECK_OK(call_finish(second, pending ? unposted : call_post(second, self->team)));
}

TEST(fork, a_child_cannot_communicate_as_its_parent)
{
    test_team(&(test_job_t){.ranks = 2}, fork_and_communicate);
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_PROGRESS_THREAD=y"}}, fork_and_communicate);
}

static void leave_with_a_request(test_rank_t *self)
{
    call_t *call = call_new(self->team, UCC_COLL_TYPE_ALLREDUCE, 4, 0, 0);
    ucc_coll_req_h unposted;

    if (self->rank == 0) {
        CHECK_STATUS(call_run(call, self->team), UCC_ERR_NO_MESSAGE);
        CHECK_CONTAINS(uccx_team_error(self->team), "has destroyed its context");
        test_barrier();
        return;
    }
    CHECK_OK(ucc_collective_init(&call->args, &unposted, self->team));
    CHECK_OK(ucc_context_destroy(self->context));
    test_barrier();
    CHECK_OK(ucc_collective_finalize(unposted));
    CHECK_OK(ucc_team_destroy(self->team));
    self->team = NULL;
    self->context = NULL;
    call_end(call, UCC_ERR_NO_MESSAGE);
}

TEST(teardown, is_noticed_though_a_request_is_not_finalized)
{
    test_team(&(test_job_t){.ranks = 2}, leave_with_a_request);
}

/* Rank 0's questions pile up unread before it gives up, and it makes no call afterwards. */
static void abort_after_a_long_wait(test_rank_t *self)
{
    ucc_coll_req_h requests[4];
    call_t *calls[4];

    if (self->rank == 1) {
        test_barrier();
        CHECK_STATUS(run_one(self->team, UCC_COLL_TYPE_ALLREDUCE, 400000, 0, 0),
                     UCC_ERR_NO_MESSAGE);
        CHECK_CONTAINS(uccx_team_error(self->team), "tired of waiting");
        test_barrier();
        return;
    }
    for (int i = 0; i < 4; i++) {
        calls[i] = call_new(self->team, UCC_COLL_TYPE_ALLREDUCE, 400000, 0, i);
        requests[i] = call_post(calls[i], self->team);
    }
    progress_for(self->context, 1);
    CHECK_OK(uccx_team_abort(self->team, "tired of waiting"));
    test_barrier();
    test_barrier();
    for (int i = 0; i < 4; i++) {
        CHECK_STATUS(call_finish(calls[i], requests[i]), UCC_ERR_NO_MESSAGE);
    }
}

TEST(teardown, an_abort_reaches_a_rank_that_was_long_away)
{
    test_team(&(test_job_t){.ranks = 2}, abort_after_a_long_wait);
}

static ucc_status_t remember_buffer(void *mine, void *all, size_t bytes, void *info, void **request)
{
    *(void **)info = all;
    return UCC_OK;
}

static ucc_status_t never_end(void *request)
{
    return UCC_INPROGRESS;
}

TEST(timeout, of_context_creation_leaves_the_channel_its_buffer)
{
    char *buffer = NULL;
    ucc_context_params_t params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB,
                                   .oob = {remember_buffer, never_end, never_end, &buffer, 2, 0}};
    ucc_context_h context;

    setenv("UCC_CONNECT_TIMEOUT", "100ms", 1);
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    CHECK_STATUS(ucc_context_create(lib, &params, NULL, &context), UCC_ERR_TIMED_OUT);
    CHECK_CONTAINS(test_stderr(), "UCC_CONNECT_TIMEOUT");
    CHECK_OK(ucc_finalize(lib));
    CHECK(buffer && buffer[0] == 0); /* a sanitizer objects if it has been freed */
}

static void receive_another_size_after_a_cancel(test_rank_t *self)
{
    int32_t words[4] = {self->rank * 7, 1, 2, self->rank * 9};
    ucc_coll_buffer_info_t info = {words, 2, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
    ucc_coll_req_h request;

    if (self->rank == 0) {
        CHECK_OK(uccx_recv_init(&info, 1, 5, &request, self->team));
        CHECK_OK(ucc_collective_post(request));
        CHECK_OK(uccx_recv_cancel(request));
        CHECK_OK(ucc_collective_finalize(request));
    }
    test_barrier();
    info.count = 4;
    CHECK_OK((self->rank ? uccx_send_init : uccx_recv_init)(&info, !self->rank, 5, &request,
                                                            self->team));
    CHECK(self->rank == 0 || ucc_collective_post(request) == UCC_OK);
    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_BARRIER, 0, 0, 0));
    CHECK(self->rank == 1 || ucc_collective_post(request) == UCC_OK);
    CHECK_OK(uccx_wait(request));
    CHECK_OK(ucc_collective_finalize(request));
    CHECK(words[0] == 7 && words[3] == 9);
}

TEST(teardown, of_a_receive_leaves_no_trace_to_disagree_with)
{
    test_team(&(test_job_t){.ranks = 2}, receive_another_size_after_a_cancel);
}
