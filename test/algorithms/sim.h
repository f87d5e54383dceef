/*
 * Runs the real cl/basic and cl/hier plug-ins for a whole team in one process, in place of the
 * core, over a transport and a device that finish their work late and in a random order.
 */
#ifndef TEST_ALGORITHMS_SIM_H
#define TEST_ALGORITHMS_SIM_H

#include "harness/harness.h"
#include "plugin/cl.h"
#include "plugin/mc.h"
#include "utils/common.h"

#define SIM_MAX_RANKS 64
#define SIM_DEVICE ((tutti_memory_t){UCC_MEMORY_TYPE_CUDA, 0})

typedef struct {
    uint64_t random;
    bool takes_device;        /* the transport needs no staging */
    unsigned fail_allocation; /* unless 0: this one from now fails */
    size_t live_bytes, peak_bytes;
    size_t longest_message, n_messages, bytes_between_hosts;
    uint64_t transcript; /* of all sends, in any order */
    uint64_t blockers;   /* a bit for each rank that a cancelled task was waiting for */
    unsigned n_device_reductions;
    unsigned n_overtakes; /* allreduces of a subgroup that lie before the one before them */
} sim_t;

extern sim_t sim;

static inline uint64_t sim_random(uint64_t bound)
{
    return tutti_hash_mix(sim.random++, 7) % bound;
}

/* Turns a host address into one that only the fake device can use, and back. */
static inline char *device_flip(const void *address)
{
    return (char *)((uintptr_t)address ^ (uintptr_t)1 << 60); // NOLINT(performance-no-int-to-ptr)
}

/* The core's part. A setting is "cl/basic" and "KN_RADIX", say. */
void sim_set(const char *layer, const char *name, size_t value);
const tutti_component_t *sim_layer(const char *name);
void sim_team_create(tutti_rank_t size, const tutti_place_t *places_or_null);
void sim_team_destroy(void);
/* With the named algorithm of the layer. */
ucc_status_t sim_task_create(const char *layer, const char *algorithm, const tutti_coll_t *coll,
                             tutti_task_t **task);
void sim_task_destroy(tutti_task_t *task);
ucc_status_t sim_alloc(size_t bytes, void **buffer);
void sim_free(void *buffer, size_t bytes);

/* Each tick does at most one piece of pending work. */
extern const tutti_tl_iface_t sim_transport;
void sim_transport_tick(void);
size_t sim_transport_drop_all(void); /* returns how many transfers were still in progress */

extern const tutti_mc_iface_t sim_device;
void sim_device_tick(void);
bool sim_device_is_idle(void);

#endif
