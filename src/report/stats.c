#include "report/stats.h"

#include <stdatomic.h>
#include <unistd.h>

/* Row 0 is the core's: empty collectives, and every refusal. */
static struct {
    const tutti_component_t *_Atomic component;
    atomic_ullong ran[TUTTI_COLL_ALL_KINDS], refused[TUTTI_COLL_ALL_KINDS];
    atomic_ullong copied, zero_copy; /* bytes */
} rows[PLUGIN_MAX + 1];

static atomic_int counting_pid;
static tutti_rank_t counting_rank;

void stats_enable(tutti_rank_t rank)
{
    if (atomic_exchange(&counting_pid, getpid()) != getpid()) {
        counting_rank = rank;
    }
}

static unsigned row_of(const tutti_component_t *component)
{
    unsigned row = 0;

    while (component && rows[row].component != component) {
        const tutti_component_t *vacant = NULL;
        atomic_compare_exchange_strong(&rows[++row].component, &vacant, component);
    }
    return row;
}

void stats_count_ran(const tutti_component_t *component, tutti_coll_kind_t kind)
{
    rows[row_of(component)].ran[kind]++;
}

void stats_count_bytes(const tutti_component_t *component, size_t copied, size_t zero_copy)
{
    if (atomic_load_explicit(&counting_pid, memory_order_relaxed)) {
        unsigned row = row_of(component);
        rows[row].copied += copied;
        rows[row].zero_copy += zero_copy;
    }
}

void stats_count_refused(ucc_coll_type_t coll_type)
{
    if (coll_type & (TUTTI_COLLS_ALL | TUTTI_COLLS_SCANS)) {
        rows[0].refused[__builtin_ctz(coll_type)]++;
    }
}

/* Not in a forked child, which would repeat its parent's counts. */
static __attribute__((destructor)) void stats_print(void)
{
    for (unsigned row = 0; counting_pid == getpid() && row < ARRAY_LENGTH(rows); row++) {
        const tutti_component_t *component = rows[row].component;
        for (unsigned kind = 0; kind < TUTTI_COLL_ALL_KINDS; kind++) {
            if (rows[row].ran[kind] || rows[row].refused[kind]) {
                fprintf(stderr, "tutti stats: rank %u %s %s ran %llu refused %llu\n", counting_rank,
                        component ? component->name : "core", tutti_coll_kind_names[kind],
                        rows[row].ran[kind], rows[row].refused[kind]);
            }
        }
        if (component && (rows[row].copied || rows[row].zero_copy)) {
            fprintf(stderr, "tutti bytes: rank %u %s copied %llu zero-copy %llu\n", counting_rank,
                    component->name, rows[row].copied, rows[row].zero_copy);
        }
    }
}
