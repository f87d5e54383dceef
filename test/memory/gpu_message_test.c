/* Sends and receives in GPU memory. */
#include "memory/bench.h"

#include <signal.h>

/* Longer than a send that gives up waiting for its receive. */
enum { LONG_COUNT = 50021, ROUNDS = 12 };

static ucc_coll_req_h message_new(const test_rank_t *self, bool sends, uint32_t *data, size_t count)
{
    int peer = (self->rank + (sends ? 1 : self->size - 1)) % self->size;
    uccx_message_t message = {{data, count, UCC_DT_UINT32, UCC_MEMORY_TYPE_CUDA}, peer, 3};
    ucc_coll_req_h request;

    CHECK_OK(
        (sends ? uccx_message_send_init : uccx_message_recv_init)(&message, &request, self->team));
    return request;
}

static bench_t bench_open_long(const test_rank_t *self)
{
    const suite_memory_t *memory = ((const way_t *)self->arg)->memory;
    bench_t bench = bench_open(self);

    bench.src = ramp_new(memory, LONG_COUNT, 7, 7);
    bench.dst = ramp_new(memory, LONG_COUNT + 1, 9, 9);
    return bench;
}

static ramp_t sent_by(int rank, uint32_t round, uint32_t *data, const bench_t *bench)
{
    return (ramp_t){data, bench->errors, LONG_COUNT - round, 100 * round + rank, 5};
}

/* Kernels write and read the data, and only the stream orders them with the messages. */
static void ring_step(const test_rank_t *self, const bench_t *bench, uint32_t round,
                      void (*meanwhile)(void), ucc_coll_req_h requests[2])
{
    ramp_t out = sent_by(self->rank, round, bench->src, bench);

    gpu_ramp_write(bench->lane.stream, out);
    for (int i = 0; i < 2; i++) {
        requests[i] = message_new(self, i == 0, i ? bench->dst : bench->src, out.count + i);
        CHECK_OK(uccx_message_post_after(requests[i], bench->lane.engine));
    }
    if (meanwhile) {
        meanwhile();
    }
    for (int i = 0; i < 2; i++) {
        CHECK_OK(uccx_message_wait_on(requests[i], bench->lane.engine, 20));
    }
    gpu_ramp_check(bench->lane.stream,
                   sent_by((self->rank + self->size - 1) % self->size, round, bench->dst, bench));
}

static void pass_round_a_ring(test_rank_t *self)
{
    bench_t bench = bench_open_long(self);
    ucc_coll_req_h requests[ROUNDS][2];
    atomic_uint *block = NULL;
    size_t bytes;

    for (uint32_t round = 0; round < ROUNDS; round++) {
        if (round == ROUNDS / 2 && self->arg == &ways[BY_CUDA]) {
            block = gpu_block(bench.lane.stream); /* the host runs ahead from here on */
        }
        ring_step(self, &bench, round, NULL, requests[round]);
    }
    if (block) {
        CHECK_STATUS(ucc_collective_test(requests[ROUNDS / 2][1]), UCC_INPROGRESS);
        *block = 1;
    }
    for (uint32_t round = 0; round < ROUNDS; round++) {
        finish(self, requests[round][0]);
        CHECK_OK(test_wait(self->context, requests[round][1]));
        CHECK_OK(uccx_recv_result(requests[round][1], NULL, &bytes));
        CHECK_EQ(bytes, (LONG_COUNT - round) * sizeof(uint32_t));
        CHECK_OK(ucc_collective_finalize(requests[round][1]));
    }
    bench_close(&bench);
    ramp_expect(bench.dst + LONG_COUNT, 1, 9 + 9 * LONG_COUNT, 0);
}

GPU_TEST(messages_follow_a_stream)
{
    for (int way = 0; way < WAYS; way++) {
        int ranks = way == BY_CUDA ? 3 : 2;
        const char *log = run_way((test_job_t){.ranks = ranks}, way, pass_round_a_ring);
        CHECK_EQ(test_count(log, test_format("%s send ran %d ", ways[way].component, ROUNDS)),
                 ranks);
    }
}

/* As a first backward pass does, so that some fall between the launches of two messages. */
static void keep_loading_kernels(void)
{
    static unsigned turn;

    for (double end = test_now() + 2e-3; test_now() < end;) {
        test_sleep(10e-6 * (turn++ % 16));
        gpu_load_kernels();
    }
}

static void load_kernels_among_messages(test_rank_t *self)
{
    bench_t bench = bench_open_long(self);
    ucc_coll_req_h requests[2];

    for (uint32_t round = 0; round < 40; round++) {
        if (self->arg == &ways[BY_CUDA_VIRTUAL]) {
            gpu_remap(bench.src); /* the leader then takes a while */
        }
        bool connects = self->arg == &ways[BY_NCCL] && round == 0;
        test_barrier();
        ring_step(self, &bench, round, connects ? NULL : keep_loading_kernels, requests);
        finish(self, requests[0]);
        finish(self, requests[1]);
        gpu_await_idle(bench.lane.stream);
    }
    bench_close(&bench);
}

GPU_TEST(a_first_launch_does_not_deadlock_with_messages)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_PROGRESS_THREAD=y"}};

    run_way(job, BY_CUDA_VIRTUAL, load_kernels_among_messages);
    for (; job.ranks <= 3; job.ranks++) {
        run_way(job, BY_NCCL, load_kernels_among_messages);
    }
}

/*
 * Both ranks post a message and then a collective. The early one loads a kernel behind those, and
 * the late one waits for its message first. Each is early as the sender and as the receiver, and
 * the first round has to connect.
 */
static void follow_a_message_with_a_collective(test_rank_t *self)
{
    bench_t sums = bench_open_warm(self);
    const suite_memory_t *memory = ((const way_t *)self->arg)->memory;
    uint32_t *buffer = ramp_new(memory, LONG_COUNT, 7, 7);

    for (uint32_t round = 0; round < 8; round++) {
        int sender = round & 1;
        bool is_late = self->rank == (int)(round >> 1 & 1), sends = self->rank == sender;
        ramp_t data = sent_by(sender, round, buffer, &sums);
        ucc_coll_req_h message = message_new(self, sends, data.data, data.count);

        if (sends) {
            gpu_ramp_write(sums.lane.stream, data);
        }
        test_barrier();
        test_sleep(is_late && round < 4 ? 0.05 : 0);
        CHECK_OK(uccx_message_post_after(message, sums.lane.engine));
        CHECK_OK(is_late ? uccx_message_wait_on(message, sums.lane.engine, 20) : UCC_OK);
        ucc_coll_req_h sum = bench_post(self, &sums, 2 * round, 20);
        if (!is_late) {
            gpu_load_kernels();
            CHECK_OK(uccx_message_wait_on(message, sums.lane.engine, 20));
        }
        gpu_ramp_check(sums.lane.stream, data);
        finish(self, message);
        finish(self, sum);
    }
    bench_close(&sums);
}

GPU_TEST(a_collective_does_not_overtake_a_message_that_a_rank_waits_for)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_PROGRESS_THREAD=y"}};

    for (int way = 0; way < WAYS; way++) {
        if (way != BY_HOST) {
            CHECK_LACKS(run_way(job, way, follow_a_message_with_a_collective), " warn: ");
        }
    }
}

static bool joins_after_the_post;

/* Rank 0's receive stands during collectives. Rank 1 may join each only after rank 0's post. */
static void keep_a_receive_posted(test_rank_t *self)
{
    bench_t bench = bench_open_warm(self);
    uint32_t *data = ramp_new(&gpu_plain, LONG_COUNT, 5 + self->rank, 3);
    ucc_coll_req_h standing = message_new(self, self->rank == 1, data, LONG_COUNT);

    CHECK_OK(self->rank == 0 ? ucc_collective_post(standing) : UCC_OK);
    for (uint32_t round = 0; round < 4; round++) {
        if (joins_after_the_post && self->rank == 1) {
            test_barrier();
        }
        ucc_coll_req_h request = bench_post(self, &bench, round, 20);
        if (joins_after_the_post && self->rank == 0) {
            test_barrier();
        }
        finish(self, request);
    }
    CHECK_OK(self->rank == 1 ? ucc_collective_post(standing) : UCC_OK);
    finish(self, standing);
    ramp_expect(data, LONG_COUNT, 6, 3);
    bench_close(&bench);
}

GPU_TEST(a_collective_overtakes_a_message_that_no_rank_waits_for)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_GPU_OVERTAKE_WAIT=200ms"}};

    for (int way = BY_CUDA; way < WAYS; way += BY_NCCL) {
        joins_after_the_post = false;
        CHECK_LACKS(run_way((test_job_t){.ranks = 2}, way, keep_a_receive_posted), " warn: ");
        joins_after_the_post = true;
        CHECK_EQ(test_count(run_way(job, way, keep_a_receive_posted), "UCC_GPU_OVERTAKE_WAIT"), 1);
    }
}

/* Rank 0 sends, in turn by a triggered post and by a plain one; rank 1 receives likewise. */
static void trigger_messages(test_rank_t *self)
{
    bench_t bench = bench_open_long(self);

    for (uint32_t round = 0; round < ROUNDS; round++) {
        ramp_t data = sent_by(0, round, self->rank ? bench.dst : bench.src, &bench);
        bool triggers = round >> self->rank & 1;
        ucc_coll_req_h request = message_new(self, self->rank == 0, data.data, data.count);

        if (self->rank == 0) {
            gpu_ramp_write(bench.lane.stream, data);
        }
        if (!triggers) {
            gpu_await_idle(bench.lane.stream);
        }
        test_barrier();
        test_sleep(round / 4 == (uint32_t)self->rank ? 0.05 : 0);
        CHECK_OK(triggers ? gpu_trigger(&bench.lane, request) : ucc_collective_post(request));
        CHECK_OK(triggers ? UCC_OK : test_wait(self->context, request));
        if (self->rank == 1) {
            gpu_ramp_check(bench.lane.stream, data);
        }
        finish(self, request);
    }
    bench_close(&bench);
}

GPU_TEST(a_triggered_message_waits_for_its_other_end_only_so_long)
{
    test_job_t patient = {.ranks = 2, .env = {"UCC_GPU_MESSAGE_WAIT=20s"}};
    const char *log = run_way((test_job_t){.ranks = 2}, BY_CUDA, trigger_messages);

    CHECK_CONTAINS(log, "tl/shm send ran");
    CHECK_CONTAINS(run_way(patient, BY_CUDA, trigger_messages), "tl/cuda send ran 6 ");
    CHECK_CONTAINS(run_way(patient, BY_NCCL, trigger_messages), "tl/nccl send ran 6 ");
}

static void lose_the_sender(test_rank_t *self)
{
    bench_t bench = bench_open_long(self);
    ucc_coll_req_h requests[2];

    ring_step(self, &bench, 0, NULL, requests);
    finish(self, requests[0]);
    finish(self, requests[1]);
    if (self->rank == 1) {
        gpu_block(bench.lane.stream);
    }
    ring_step(self, &bench, 0, NULL, requests);
    test_barrier();
    if (self->rank == 1) {
        raise(SIGKILL);
    }
    CHECK(test_wait(self->context, requests[1]) < UCC_OK);
    CHECK(strstr(uccx_team_error(self->team), "rank 1") ||
          strstr(uccx_team_error(self->team), "NCCL"));
    test_wait(self->context, requests[0]);
    CHECK_OK(ucc_collective_finalize(requests[0]));
    CHECK_OK(ucc_collective_finalize(requests[1]));
    gpu_await_idle(bench.lane.stream);
    CHECK_OK(ucc_ee_destroy(bench.lane.engine));
}

GPU_TEST(a_dead_sender_releases_the_stream)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_PROGRESS_THREAD=y"}, .killed = 2};

    run_way(job, BY_CUDA, lose_the_sender);
    run_way(job, BY_NCCL, lose_the_sender);
}

/* Host and GPU buffers take turns under one tag, and each receive has more room than it needs. */
static void pass_mixed_messages(test_rank_t *self)
{
    enum { MESSAGES = 12, LENGTH = 30000, ROOM = 40000, UNTOUCHED = 77 };
    uint32_t *buffers[MESSAGES];
    ucc_coll_req_h requests[MESSAGES];

    gpu_use(0);
    for (uint32_t i = 0; i < MESSAGES; i++) {
        bool on_gpu = self->rank ? i % 3 != 1 : i % 2 == 0;
        buffers[i] = ramp_new(on_gpu ? &gpu_plain : NULL, ROOM, self->rank ? UNTOUCHED : i, 3);
        uccx_message_t message = {
            {buffers[i], self->rank ? ROOM : LENGTH + i, UCC_DT_UINT32, UCC_MEMORY_TYPE_UNKNOWN},
            self->rank && i % 4 == 0 ? UCCX_ANY_SOURCE : !self->rank};
        CHECK_OK((self->rank ? uccx_message_recv_init
                             : uccx_message_send_init)(&message, &requests[i], self->team));
    }
    for (uint32_t i = 0; i < MESSAGES; i++) {
        CHECK_OK(ucc_collective_post(requests[i]));
    }
    for (uint32_t i = 0; i < MESSAGES; i++) {
        CHECK_OK(uccx_wait(requests[i]));
        CHECK_OK(ucc_collective_finalize(requests[i]));
        uint32_t length = LENGTH + i;
        ramp_expect(buffers[i], length, i, 3);
        ramp_expect(buffers[i] + length, ROOM - length, (self->rank ? UNTOUCHED : i) + 3 * length,
                    3);
    }
}

GPU_TEST(messages_keep_their_order_and_the_rest_of_their_buffer)
{
    test_team(&(test_job_t){.ranks = 2}, pass_mixed_messages);
}
