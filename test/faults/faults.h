/* This program's own malloc, open, mmap and the like, which count their calls and fail on demand.
 */
#ifndef TEST_FAULTS_FAULTS_H
#define TEST_FAULTS_FAULTS_H

#include "harness/harness.h"

#include <ucc/api/uccx.h>

typedef struct {
    long failing_call; /* counted from 1; 0 for none */
    bool and_later;    /* the resource stays exhausted */
    long calls;
    char failed[32]; /* the function */
} fault_t;

/* For this thread, until it is called with NULL. */
void fault_arm(fault_t *fault);
void fault_count_heap(long *blocks, long *bytes);

typedef struct {
    long heap_blocks, heap_bytes, descriptors, threads, shared_mappings;
    long foreign_connections; /* among the descriptors */
} usage_t;

usage_t usage_now(void);
/* Under a sanitizer, the heap is left to its leak check. */
void usage_check(usage_t before, bool with_heap);

#define SUM_MAX_COUNT 100000

/* These make no allocation of their own. The job's time limit bounds their waits. */
ucc_status_t team_make(const test_rank_t *self, ucc_context_h context, bool by_map,
                       ucc_team_h *team);
void team_end(ucc_context_h context, ucc_team_h team);
/* A result that comes with UCC_OK must be right. */
ucc_status_t team_sum(ucc_team_h team, int count);

#endif
