/* Sends and receives whose contents and surroundings are checked. */
#ifndef TEST_CORE_LETTERS_H
#define TEST_CORE_LETTERS_H

#include "harness/harness.h"

#include <ucc/api/uccx.h>

typedef struct {
    uccx_message_t message;
    ucc_coll_req_h request;
} letter_t;

/* Both post it. The contents depend on the seed, the sender and the index. */
letter_t letter_send(const test_rank_t *self, int peer, uint64_t tag, size_t bytes, unsigned seed);
letter_t letter_recv(const test_rank_t *self, uint32_t peer, uint64_t tag, size_t room);
/* Waits for it, and frees it. */
ucc_status_t letter_end(letter_t letter);
/* Likewise for a receive that must succeed, and leave the rest of its buffer alone. */
void letter_expect(letter_t letter, int source, size_t bytes, unsigned seed);

/* Runs the body on shared memory and on each network that the build has. */
void on_each_transport(test_job_t job, test_rank_fn *body);

#endif
