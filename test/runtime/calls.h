/* Collectives that may fail: one that returns UCC_OK is checked, and any is checked for overruns.
 */
#ifndef TEST_RUNTIME_CALLS_H
#define TEST_RUNTIME_CALLS_H

#include "harness/harness.h"

#include <stdatomic.h>
#include <ucc/api/uccx.h>

/* Of int32. The vector kinds have equal blocks, until a test changes `counts`. */
typedef struct {
    ucc_coll_args_t args;
    size_t count; /* of one block */
    unsigned salt;
    int rank, size;
    int32_t *src, *dst;
    size_t src_count, dst_count;
    uint32_t counts[TEST_MAX_RANKS], displacements[TEST_MAX_RANKS];
} call_t;

call_t *call_new(ucc_team_h team, ucc_coll_type_t kind, size_t count, int root, unsigned salt);
ucc_coll_req_h call_post(call_t *call, ucc_team_h team);
/* Checks the result if `status` is UCC_OK, frees the call, and returns the status. */
ucc_status_t call_end(call_t *call, ucc_status_t status);
/* Waits for the request, finalizes it, and ends the call. */
ucc_status_t call_finish(call_t *call, ucc_coll_req_h request);
ucc_status_t call_run(call_t *call, ucc_team_h team);
ucc_status_t run_one(ucc_team_h team, ucc_coll_type_t kind, size_t count, int root, unsigned salt);

void call_limit(call_t *call, double seconds);
void progress_for(ucc_context_h context, double seconds);
/* Counts this rank in, and keeps the context progressing until `count` have come. */
void meet(ucc_context_h context, atomic_int *counter, int count);
TEST_NORETURN void die(void);
/* The System V segments in this IPC namespace, and how many of them others could open. */
int count_segments(int *open_to_others);

#endif
