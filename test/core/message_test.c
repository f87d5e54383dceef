/* Sends and receives: lengths, tags, any source, order and cancelling. */
#include "core/letters.h"

#include <signal.h>

static const size_t sizes[] = {0, 1, 96, 97, 8192, 8193, 40000, 300001, 2000003};

static uint64_t draw(uint64_t seed, uint64_t index)
{
    uint64_t x = (seed * 0x9e3779b97f4a7c15u + index + 1) * 0xd6e8feb86659fd93u;
    return (x ^ x >> 32) * 0xd6e8feb86659fd93u >> 32;
}

/* The tags differ in their top bits alone, and the receives come in the other order. */
static void pass_every_size(const test_rank_t *self, int to, int from, bool receives_first)
{
    enum { COUNT = TEST_LENGTH(sizes) };
    letter_t sends[COUNT], receives[COUNT];

    for (unsigned turn = 0; turn < 2; turn++) {
        for (uint64_t i = 0; i < COUNT; i++) {
            uint64_t back = COUNT - 1 - i;
            if (turn == receives_first) {
                sends[i] = letter_send(self, to, i << 60 | 5, sizes[i], i);
            } else {
                receives[back] = letter_recv(self, i % 2 ? UCCX_ANY_SOURCE : (uint32_t)from,
                                             back << 60 | 5, sizes[back] + i % 3 * 5000);
            }
        }
        CHECK_OK(test_collective(self, &(ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_BARRIER}));
    }
    for (unsigned i = 0; i < COUNT; i++) {
        letter_expect(receives[i], from, sizes[i], i);
        CHECK_OK(letter_end(sends[i]));
    }
    test_barrier();
}

static void pass_around(test_rank_t *self)
{
    for (int turn = 0; turn < 4; turn++) {
        int step = turn / 2;
        pass_every_size(self, (self->rank + step) % self->size,
                        (self->rank + self->size - step) % self->size, turn % 2);
    }
}

TEST(messages, have_whole_tags_and_real_lengths)
{
    on_each_transport((test_job_t){.ranks = 3}, pass_around);
    test_team(&(test_job_t){.ranks = 1}, pass_around);
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_CHECK=y", "UCC_WAIT=sleep"}}, pass_around);
}

enum { EACH = 120, TAGS = 2 };

static size_t size_of(int sender, unsigned number)
{
    return sizes[draw(sender, number) % (number % 10 ? 6 : 8)];
}

/* Every rank, 0 too, sends to rank 0. Its receives are posted in batches, and half name a rank. */
static void gather_letters(test_rank_t *self)
{
    letter_t sends[EACH], receives[TEST_MAX_RANKS];
    unsigned next[TAGS][TEST_MAX_RANKS] = {0};

    for (unsigned i = 0; i < EACH; i++) {
        sends[i] = letter_send(self, 0, i % TAGS, size_of(self->rank, i), i);
    }
    for (unsigned batch = 0; self->rank == 0 && batch < EACH; batch++) {
        unsigned tag = TAGS - 1 - batch * TAGS / EACH;
        for (int i = 0; i < self->size; i++) {
            bool names = batch % (EACH / TAGS) < EACH / TAGS / 2;
            receives[i] = letter_recv(self, names ? (uint32_t)i : UCCX_ANY_SOURCE, tag, sizes[7]);
        }
        for (int i = 0; i < self->size; i++) {
            uint32_t source;
            CHECK_OK(uccx_wait(receives[i].request));
            CHECK_OK(uccx_recv_result(receives[i].request, &source, NULL));
            unsigned number = next[tag][source]++ * TAGS + tag;
            letter_expect(receives[i], (int)source, size_of((int)source, number), number);
        }
    }
    for (unsigned i = 0; i < EACH; i++) {
        CHECK_OK(letter_end(sends[i]));
    }
}

TEST(messages, from_one_rank_keep_their_order_for_any_source)
{
    on_each_transport((test_job_t){.ranks = 3}, gather_letters);
#if defined(HAVE_UCX) || defined(HAVE_OFI)
    test_team(&(test_job_t){.ranks = 4, .hosts = 2}, gather_letters);
#endif
}

static void compete(test_rank_t *self)
{
    letter_t letters[4];

    for (unsigned i = 0; self->rank == 0 && i < 4; i++) {
        letters[i] = letter_recv(self, i == 0 || i == 3 ? UCCX_ANY_SOURCE : 1, 9, 100);
    }
    test_barrier();
    for (unsigned i = 0; i < 4; i++) {
        if (self->rank == 0) {
            letter_expect(letters[i], 1, 10 + i, i);
        } else {
            CHECK_OK(letter_end(letter_send(self, 0, 9, 10 + i, i)));
        }
    }
}

TEST(messages, go_to_the_oldest_receive_that_fits)
{
    on_each_transport((test_job_t){.ranks = 2}, compete);
}

/* More than the shared memory holds, with the last one wanted first. */
static void overtake(test_rank_t *self)
{
    enum { COUNT = 150 };
    static const size_t lengths[] = {4000, 100000};
    letter_t sends[COUNT];

    for (unsigned kind = 0; kind < TEST_LENGTH(lengths); kind++) {
        for (unsigned i = 0; i < COUNT; i++) {
            sends[i] = letter_send(self, !self->rank, i == COUNT - 1, lengths[kind], i);
        }
        for (unsigned i = COUNT - 1; i < 2 * COUNT - 1; i++) {
            letter_expect(letter_recv(self, !self->rank, i == COUNT - 1, lengths[kind]),
                          !self->rank, lengths[kind], i % COUNT);
        }
        for (unsigned i = 0; i < COUNT; i++) {
            CHECK_OK(letter_end(sends[i]));
        }
    }
}

TEST(messages, that_wait_hold_up_no_other_tag)
{
    on_each_transport((test_job_t){.ranks = 2}, overtake);
}

/* Rank 0 gives each receive a few polls, and so cancels at every stage of a message's way. */
static void race_with_sender(test_rank_t *self)
{
    for (unsigned next = 0, turn = 0; next < 400; turn++) {
        size_t bytes = size_of(0, next);
        if (self->rank == 1) {
            CHECK_OK(letter_end(letter_send(self, 0, 9, bytes, next++)));
            continue;
        }
        letter_t letter = letter_recv(self, turn % 3 ? 1 : UCCX_ANY_SOURCE, 9, bytes);
        for (unsigned polls = 0; polls < turn % 4; polls++) {
            ucc_context_progress(self->context);
        }
        if (uccx_recv_cancel(letter.request) == UCC_OK) {
            CHECK_STATUS(uccx_recv_cancel(letter.request), UCC_ERR_NOT_FOUND);
            CHECK_STATUS(letter_end(letter), UCC_ERR_NOT_FOUND);
        } else {
            letter_expect(letter, 1, bytes, next++);
        }
    }
    CHECK(!uccx_team_error(self->team));
}

TEST(messages, are_not_lost_when_receives_are_cancelled)
{
    on_each_transport((test_job_t){.ranks = 2}, race_with_sender);
}

static void refuse_bad_calls(test_rank_t *self)
{
    letter_t first = letter_recv(self, 0, 1, 8), second = letter_recv(self, 0, 1, 8);
    uccx_message_t message = first.message;
    ucc_coll_req_h request;

    CHECK_STATUS(uccx_recv_result(first.request, NULL, NULL), UCC_ERR_INVALID_PARAM);
    CHECK_OK(uccx_recv_cancel(first.request));
    letter_t send = letter_send(self, 0, 1, 8, 3);
    CHECK_STATUS(uccx_recv_cancel(send.request), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(uccx_recv_cancel(NULL), UCC_ERR_INVALID_PARAM);
    message.peer = UCCX_ANY_SOURCE;
    CHECK_STATUS(uccx_message_send_init(&message, &request, self->team), UCC_ERR_INVALID_PARAM);
    message.peer = 1;
    CHECK_STATUS(uccx_message_recv_init(&message, &request, self->team), UCC_ERR_INVALID_PARAM);
    CHECK_STREQ(uccx_last_error(), "recv refused: peer 1 is not a rank of this team of 1");
    message.flags = UCC_COLL_ARGS_FLAG_IN_PLACE;
    CHECK_STATUS(uccx_message_recv_init(&message, &request, self->team), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(uccx_message_recv_init(NULL, &request, self->team), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(uccx_message_recv_init(&first.message, &request, NULL), UCC_ERR_INVALID_PARAM);
    letter_expect(second, 0, 8, 3);
    letter_end(send);
    letter_end(first);
}

TEST(messages, with_bad_arguments_are_refused)
{
    test_team(&(test_job_t){.ranks = 1}, refuse_bad_calls);
}

static void disagree(test_rank_t *self)
{
    const size_t *lengths = self->arg;
    ucc_coll_buffer_info_t exact = {test_alloc(lengths[0]), lengths[0], UCC_DT_UINT8};
    letter_t letter = {{exact}};

    if (self->rank == 1) {
        letter_end(letter_send(self, 0, 7, lengths[1], 0));
        test_free(exact.buffer);
        return;
    }
    CHECK_OK(lengths[0] > lengths[1]
                 ? uccx_recv_init(&exact, 1, 7, &letter.request, self->team)
                 : uccx_message_recv_init(&(uccx_message_t){exact, UCCX_ANY_SOURCE, 7},
                                          &letter.request, self->team));
    CHECK_OK(ucc_collective_post(letter.request));
    CHECK_STATUS(letter_end(letter), UCC_ERR_INVALID_PARAM);
    CHECK_STREQ(uccx_team_error(self->team),
                test_format("recv with tag 7 on team 0: the count differs: rank 1 sends %zu bytes, "
                            "rank 0 expects %zu",
                            lengths[1], lengths[0]));
}

TEST(messages, of_the_wrong_length_are_an_error)
{
    static const size_t lengths[][2] = {{8, 9}, {100, 300000}, {300000, 8}};

    for (unsigned i = 0; i < TEST_LENGTH(lengths); i++) {
        on_each_transport((test_job_t){.ranks = 2, .arg = (void *)lengths[i]}, disagree);
    }
}

/* Rank 1 leaves, and rank 2 sends and then leaves or dies. */
static void outlast_workers(test_rank_t *self)
{
    if (self->rank == 0) {
        letter_expect(letter_recv(self, UCCX_ANY_SOURCE, 1, 8), 2, 8, 0);
        CHECK_STATUS(letter_end(letter_recv(self, UCCX_ANY_SOURCE, 1, 8)), UCC_ERR_NO_MESSAGE);
        CHECK_CONTAINS(uccx_team_error(self->team),
                       self->arg ? "has died" : "has destroyed its context");
    } else if (self->rank == 2) {
        test_sleep(1.5);
        CHECK_OK(letter_end(letter_send(self, 0, 1, 8, 0)));
        CHECK(!self->arg || raise(SIGKILL) == 0);
    }
    CHECK_OK(ucc_team_destroy(self->team));
    CHECK_OK(ucc_context_destroy(self->context));
    self->team = NULL;
    self->context = NULL;
}

TEST(messages, from_any_source_fail_only_when_none_can_come)
{
    test_team(&(test_job_t){.ranks = 3}, outlast_workers);
    test_team(&(test_job_t){.ranks = 3, .arg = "dies", .killed = UCC_BIT(2)}, outlast_workers);
}

static void count_call(void *data, ucc_status_t status)
{
    *(int *)data += status == UCC_OK;
}

/* The other end uses UCC's form of a message. */
static void repeat_with_options(test_rank_t *self)
{
    int64_t value;
    int calls = 0;
    uccx_message_t message = {{&value, 1, UCC_DT_INT64},
                              1,
                              4,
                              UCC_COLL_ARGS_FLAG_PERSISTENT | UCC_COLL_ARGS_FLAG_TIMEOUT,
                              1,
                              {count_call, &calls}};
    ucc_coll_args_t bcast = {.mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG,
                             .coll_type = UCC_COLL_TYPE_BCAST,
                             .src.info = message.buffer,
                             .root = 1,
                             .tag = 4,
                             .active_set = {1, -1, 2}};
    ucc_coll_req_h request;

    for (value = 100; self->rank == 1 && value < 105; value++) {
        CHECK_OK(test_collective(self, &bcast));
    }
    test_barrier();
    if (self->rank == 0) {
        CHECK_OK(uccx_message_recv_init(&message, &request, self->team));
        for (int i = 0; i <= 5; i++) {
            CHECK_OK(ucc_collective_post(request));
            CHECK_STATUS(uccx_wait(request), i < 5 ? UCC_OK : UCC_ERR_TIMED_OUT);
            CHECK_EQ(value, 100 + (i < 5 ? i : 4));
        }
        CHECK_EQ(calls, 5);
        CHECK_CONTAINS(uccx_team_error(self->team), "waiting for rank 1");
        CHECK_OK(ucc_collective_finalize(request));
    }
    test_barrier();
}

TEST(messages, may_be_persistent_and_have_a_callback_and_a_timeout)
{
    test_team(&(test_job_t){.ranks = 2}, repeat_with_options);
}

static void wait_in_slices(test_rank_t *self)
{
    if (self->rank == 1) {
        test_barrier();
        CHECK_OK(letter_end(letter_send(self, 0, 3, 40000, 8)));
        return;
    }
    letter_t letter = letter_recv(self, 1, 3, 40000);
    double start = test_now();
    CHECK_STATUS(uccx_wait_for(letter.request, 0), UCC_INPROGRESS);
    CHECK_STATUS(uccx_wait_for(letter.request, 0.05), UCC_INPROGRESS);
    CHECK(test_now() - start > 0.04);
    test_barrier();
    CHECK_OK(uccx_wait_for(letter.request, 1e30));
    letter_expect(letter, 1, 40000, 8);
}

TEST(messages, outlast_a_wait_with_a_limit)
{
    test_team(&(test_job_t){.ranks = 2}, wait_in_slices);
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_WAIT=sleep"}}, wait_in_slices);
}
