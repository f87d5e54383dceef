#include "core/stats.h"

#include "core/failure/history.h"
#include "core/signature.h"

#include <unistd.h>

/* Row 0 is the core's: empty collectives, and every refusal. */
static struct {
    const component_t *_Atomic component;
    atomic_ullong ran[COLL_KINDS], refused[COLL_KINDS];
} rows[PLUGIN_MAX + 1];

static atomic_int counting_pid;
static rank_t counting_rank;

void stats_enable(rank_t rank)
{
    if (atomic_exchange(&counting_pid, getpid()) != getpid()) {
        counting_rank = rank;
    }
}

void stats_count_ran(const component_t *component, coll_kind_t kind)
{
    unsigned row = 0;

    while (component && rows[row].component != component) {
        const component_t *vacant = NULL;
        atomic_compare_exchange_strong(&rows[++row].component, &vacant, component);
    }
    rows[row].ran[kind]++;
}

void stats_count_refused(ucc_coll_type_t coll_type)
{
    if (coll_type & COLLS_ALL) {
        rows[0].refused[__builtin_ctz(coll_type)]++;
    }
}

/* Not in a forked child, which would repeat its parent's counts. */
static __attribute__((destructor)) void stats_print(void)
{
    for (unsigned row = 0; counting_pid == getpid() && row < ARRAY_LENGTH(rows); row++) {
        const component_t *component = rows[row].component;
        for (unsigned kind = 0; kind < COLL_KINDS; kind++) {
            if (rows[row].ran[kind] || rows[row].refused[kind]) {
                fprintf(stderr, "tutti stats: rank %u %s %s ran %llu refused %llu\n", counting_rank,
                        component ? component->name : "core", coll_kind_names[kind],
                        rows[row].ran[kind], rows[row].refused[kind]);
            }
        }
    }
}

void trace_request(const request_t *request, trace_event_t event)
{
    static const char *const events[] = {"coll_init", "coll_post", "coll_finalize"};
    const team_t *team = request->team;
    const coll_t *coll = &request->task.coll;
    unsigned needed = LOG_LEVEL_INFO + (event != TRACE_INIT) + (team->rank != 0);
    const char *component, *algorithm;
    char name[NAME_BYTES], call[NAME_BYTES];

    if (team->context->config->coll_trace < needed) {
        return;
    }
    request_name(request, name);
    signature_describe(request->task.signature, call, sizeof call);
    uccx_request_choice((ucc_coll_req_h)&request->handle, &component, &algorithm);
    log_channel.write(&log_channel, LOG_LEVEL_INFO,
                      "%s: %s, rank %u of %u: %s%s, %s to %s memory, by %s %s", events[event], name,
                      team->rank, team->size, call, coll->in_place ? " in place" : "",
                      memory_type_names[coll->src.memory.type],
                      memory_type_names[coll->dst.memory.type], component, algorithm);
}
