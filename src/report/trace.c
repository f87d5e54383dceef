#include "report/trace.h"

#include "core/signature.h"
#include "health/history.h"

void trace_request(const request_t *request, trace_event_t event)
{
    static const char *const events[] = {"coll_init", "coll_post", "coll_finalize"};
    const team_t *team = request->team;
    const tutti_coll_t *coll = &request->task.coll;
    unsigned needed = TUTTI_LOG_LEVEL_INFO + (event != TRACE_INIT) + (team->rank != 0);
    const char *component, *algorithm;
    char name[NAME_BYTES], call[NAME_BYTES];

    if (team->context->config->coll_trace < needed) {
        return;
    }
    request_name(request, name);
    signature_describe(request->task.signature, call, sizeof call);
    uccx_request_choice((ucc_coll_req_h)&request->handle, &component, &algorithm);
    tutti_log_channel.write(&tutti_log_channel, TUTTI_LOG_LEVEL_INFO,
                            "%s: %s, rank %u of %u: %s%s, %s to %s memory, by %s %s", events[event],
                            name, team->rank, team->size, call, coll->in_place ? " in place" : "",
                            tutti_memory_type_names[coll->src.memory.type],
                            tutti_memory_type_names[coll->dst.memory.type], component, algorithm);
}
