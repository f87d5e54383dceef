/* The example transport, as if a device had its buffers and needed many polls to give them up. */
#include "components/tl/tl.h"

#undef COMPONENT_EXPORT
#define COMPONENT_EXPORT(iface) extern int unused
#include "../../../examples/transport/unix.c" // NOLINT(bugprone-suspicious-include)

#define POLLS_TO_STOP 50

static unsigned polls_since_stop;

static bool stopping_progress(tl_context_t *context)
{
    polls_since_stop += polls_since_stop > 0;
    return unix_progress(context);
}

static bool stopping_stop(tl_context_t *context, ucc_coll_req_h request)
{
    if (polls_since_stop == 0) {
        polls_since_stop = 1;
        log_warn("stopping");
    }
    return polls_since_stop > POLLS_TO_STOP;
}

static void stopping_cancel(transfer_t *transfer)
{
    log_warn(polls_since_stop > POLLS_TO_STOP ? "cancelled in time" : "cancelled too soon");
    unix_cancel(transfer);
}

static tl_iface_t stopping_iface;

static __attribute__((constructor)) void stopping_define(void)
{
    stopping_iface = unix_iface;
    stopping_iface.progress = stopping_progress;
    stopping_iface.cancel = stopping_cancel;
    stopping_iface.stop = stopping_stop;
}

const services_t *services;
log_channel_t log_channel;
EXPORTED const component_entry_t tutti_component = {COMPONENT_ABI, &stopping_iface.component,
                                                    &services, &log_channel};
