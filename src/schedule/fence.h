/* Waiting for work on a device, under a context's lock. */
#pragma once

#include "plugin/mc.h"
#include "utils/clock.h"

/* After a failure. The work may be queued behind a stream that only a later cancel releases. */
#define FENCE_ABANDON_WAIT NS_PER_SECOND

/* Ends *fence unless it is in progress, and then sets it to NULL. A NULL fence has ended. */
static inline ucc_status_t fence_test(const tutti_mc_iface_t *mc, tutti_mc_fence_t **fence)
{
    ucc_status_t status = *fence ? mc->test(*fence, false) : UCC_OK;

    *fence = status == UCC_INPROGRESS ? *fence : NULL;
    return status;
}

/* False if the work did not end soon: its buffers must then never be reused. */
static inline bool fence_abandon(const tutti_mc_iface_t *mc, tutti_mc_fence_t **fence)
{
    uint64_t end = clock_now() + FENCE_ABANDON_WAIT;

    while (fence_test(mc, fence) == UCC_INPROGRESS) {
        if (clock_now() > end) {
            *fence = NULL;
            return false;
        }
    }
    return true;
}
