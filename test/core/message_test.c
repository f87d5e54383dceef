/* Receives that are taken back lose no message. */
#include "harness/harness.h"

#include <ucc/api/uccx.h>

#define MESSAGES 2000

static ucc_coll_req_h post_message(const test_rank_t *self, int64_t *words, size_t count)
{
    ucc_coll_buffer_info_t buffer = {words, count, UCC_DT_INT64, UCC_MEMORY_TYPE_HOST};
    ucc_coll_req_h request;

    CHECK_OK((self->rank ? uccx_send_init : uccx_recv_init)(&buffer, !self->rank, 9, &request,
                                                            self->team));
    CHECK_OK(ucc_collective_post(request));
    return request;
}

static void refuse_others(const test_rank_t *self)
{
    int64_t words[9];
    ucc_coll_buffer_info_t too_long = {words, 9, UCC_DT_INT64, UCC_MEMORY_TYPE_HOST};
    ucc_coll_req_h first = post_message(self, words, 1), second = post_message(self, words, 1);

    CHECK_STATUS(uccx_recv_cancel(first), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "a later receive");
    CHECK_OK(uccx_recv_cancel(second));
    CHECK_OK(uccx_recv_cancel(first));
    CHECK_STATUS(uccx_recv_cancel(first), UCC_ERR_NOT_FOUND);
    CHECK_OK(ucc_collective_finalize(first));
    CHECK_OK(ucc_collective_finalize(second));
    CHECK_OK(uccx_recv_init(&too_long, 1, 9, &first, self->team));
    CHECK_STATUS(uccx_recv_cancel(first), UCC_ERR_INVALID_PARAM);
    CHECK_OK(ucc_collective_finalize(first));
    CHECK_STATUS(uccx_recv_cancel(NULL), UCC_ERR_INVALID_PARAM);
}

/* Rank 0 gives each receive a few polls, and so cancels at every stage of a message's way. */
static void race_with_sender(test_rank_t *self)
{
    if (self->rank == 0) {
        refuse_others(self);
    }
    test_barrier();
    for (int64_t next = 0, turn = 0; next < MESSAGES; turn++) {
        int64_t word = self->rank ? next : -1;
        ucc_coll_req_h request = post_message(self, &word, 1);
        for (int polls = 0; polls < turn % 4; polls++) {
            ucc_context_progress(self->context);
        }
        if (self->rank == 0 && uccx_recv_cancel(request) == UCC_OK) {
            CHECK_STATUS(ucc_collective_test(request), UCC_ERR_NOT_FOUND);
        } else {
            CHECK_OK(test_wait(self->context, request));
            CHECK_EQ(word, next++);
        }
        CHECK_OK(ucc_collective_finalize(request));
    }
    CHECK(!uccx_team_error(self->team));
}

TEST(recv_cancel, loses_no_message)
{
    test_team(&(test_job_t){.ranks = 2, .timeout = 20}, race_with_sender);
#ifdef HAVE_UCX
    test_team(&(test_job_t){.ranks = 2, .timeout = 20, .env = {"UCC_TLS=ucp"}}, race_with_sender);
#endif
#ifdef HAVE_OFI
    test_team(&(test_job_t){.ranks = 2, .timeout = 20, .env = {"UCC_TLS=ofi"}}, race_with_sender);
#endif
}
