/* The one exchange in which a group's ranks connect their device transports. Under the lock. */
#pragma once

#include "core/request.h"
#include "plugin/device.h"

#define DEVICE_MAX_TRANSPORTS 4

typedef struct {
    const tutti_device_ops_t *ops;
    void *team;
    bool connected, last_resort;
} device_transport_t;

/* In the same order on all ranks. */
typedef struct {
    device_transport_t at[DEVICE_MAX_TRANSPORTS];
    unsigned count;
} device_transports_t;

/* It belongs to no request, since ranks may come to it from different ones. */
typedef struct agreement agreement_t;

/* NULL without memory. */
agreement_t *agreement_start(team_t *team, const tutti_group_t *group,
                             const device_transports_t *transports,
                             const tutti_mc_stream_ops_t *streams, int device);
/* With UCC_OK it gives the outcome, which is the same on all ranks. */
ucc_status_t agreement_advance(agreement_t *agreement, device_transports_t *outcome);
/* Whether all ranks are known to have started it. */
bool agreement_has_everyone(const agreement_t *agreement);
/* Whether another rank has started it. */
bool agreement_is_awaited(const tutti_group_t *group);
void agreement_halt(agreement_t *agreement);
/* False if a transport is still inside `connect`, so that its team must never be destroyed. */
bool agreement_free(agreement_t *agreement);
