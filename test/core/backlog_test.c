/* Very many requests and early messages at once. */
#include "core/letters.h"

#define MANY (test_is_sanitized() ? 3000 : 40000)

/* With self->arg, rank 1 posts them from last to first. */
static void post_many_allreduces(test_rank_t *self)
{
    int count = MANY;
    int64_t *values = test_alloc(count * sizeof *values);
    ucc_coll_req_h *requests = test_alloc(count * sizeof *requests);

    for (int i = 0; i < count; i++) {
        ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                                .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
                                .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                                .dst.info = {&values[i], 1, UCC_DT_INT64}};
        values[i] = (int64_t)i << 20 * self->rank;
        CHECK_OK(ucc_collective_init(&args, &requests[i], self->team));
    }
    for (int i = 0; i < count; i++) {
        CHECK_OK(ucc_collective_post(requests[self->arg && self->rank ? count - 1 - i : i]));
    }
    for (int i = 0; i < count; i++) {
        CHECK_OK(uccx_wait(requests[i]));
        CHECK_OK(ucc_collective_finalize(requests[i]));
        CHECK_EQ(values[i], i + ((int64_t)i << 20));
    }
    test_free(requests);
    test_free(values);
}

TEST(backlog, of_collectives_in_either_order)
{
    on_each_transport((test_job_t){.ranks = 2}, post_many_allreduces);
    test_team(&(test_job_t){.ranks = 2, .arg = "reversed"}, post_many_allreduces);
    test_team(&(test_job_t){.ranks = 2, .arg = "reversed", .env = {"UCC_WAIT=sleep"}},
              post_many_allreduces);
}

/* Collectives run while the messages wait, and then their receives come from last to first. */
static void leave_messages_waiting(test_rank_t *self)
{
    int count = MANY / 4;
    letter_t *letters = test_alloc(count * sizeof *letters);

    for (int i = 0; self->rank == 0 && i < count; i++) {
        letters[i] = letter_send(self, 1, i, 8, i);
    }
    for (int i = 0; i < count / 10; i++) {
        CHECK_OK(uccx_run(&(ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_BARRIER}, self->team));
    }
    for (int i = count; self->rank == 1 && i-- > 0;) {
        letters[i] = letter_recv(self, i % 2 ? 0 : UCCX_ANY_SOURCE, i, 8);
    }
    for (int i = 0; i < count; i++) {
        if (self->rank == 1) {
            letter_expect(letters[i], 0, 8, i);
        } else {
            CHECK_OK(letter_end(letters[i]));
        }
    }
    test_free(letters);
}

TEST(backlog, of_messages)
{
    on_each_transport((test_job_t){.ranks = 2}, leave_messages_waiting);
}
