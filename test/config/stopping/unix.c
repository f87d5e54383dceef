/* The example transport, as if a device had its buffers and needed many polls to give them up. */
#include "plugin/tl.h"

#undef TUTTI_COMPONENT_EXPORT
#define TUTTI_COMPONENT_EXPORT(iface) extern int unused
#include "../../../examples/transport/unix.c" // NOLINT(bugprone-suspicious-include)

#define POLLS_TO_STOP 50

static unsigned polls_since_stop;

static bool stopping_progress(tutti_tl_context_t *context)
{
    polls_since_stop += polls_since_stop > 0;
    return unix_progress(context);
}

static bool stopping_stop(tutti_tl_context_t *context, ucc_coll_req_h request)
{
    if (polls_since_stop == 0) {
        polls_since_stop = 1;
        tutti_log_at(TUTTI_LOG_LEVEL_WARN, "stopping");
    }
    return polls_since_stop > POLLS_TO_STOP;
}

static void stopping_cancel(tutti_transfer_t *transfer)
{
    tutti_log_at(TUTTI_LOG_LEVEL_WARN,
                 polls_since_stop > POLLS_TO_STOP ? "cancelled in time" : "cancelled too soon");
    unix_cancel(transfer);
}

static tutti_tl_iface_t stopping_iface;

static __attribute__((constructor)) void stopping_define(void)
{
    stopping_iface = unix_iface;
    stopping_iface.progress = stopping_progress;
    stopping_iface.cancel = stopping_cancel;
    stopping_iface.stop = stopping_stop;
}

const tutti_services_t *tutti_services;
tutti_log_channel_t tutti_log_channel;
TUTTI_EXPORTED const tutti_component_entry_t tutti_component = {
    TUTTI_COMPONENT_ABI, &stopping_iface.component, &tutti_services, &tutti_log_channel};
