/* Finds out, once for a team, whether its ranks can use each other's GPU memory. */
#include "components/tl/cuda/team.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define PROBE_BYTES 64

typedef struct {
    uint64_t process;
    tutti_mc_identity_t gpu;
    tutti_mc_share_t probe;
    bool maps_virtual; /* in the second round */
} facts_t;

_Static_assert(sizeof(facts_t) <= TUTTI_DEVICE_FACTS_BYTES, "the facts must fit");

/* Process ids alone repeat in containers. A forked child keeps the random bytes, but not the id. */
static uint64_t process_token(void)
{
    uint64_t value;

    memcpy(&value, (const void *)getauxval(AT_RANDOM), sizeof value); // NOLINT
    return tutti_hash_mix(tutti_hash_mix(value, 0) >> 8, getpid()) | 1;
}

/* Sites set these where peer access is broken, and corrupts data in silence. */
static bool peer_access_is_disabled(void)
{
    const char *disable = getenv("NCCL_P2P_DISABLE"), *level = getenv("NCCL_P2P_LEVEL");

    return (disable && strtol(disable, NULL, 0) != 0) ||
           (level && (strcasecmp(level, "LOC") == 0 || strcmp(level, "0") == 0));
}

static tutti_memory_t probe_memory(const cuda_team_t *team)
{
    return (tutti_memory_t){UCC_MEMORY_TYPE_CUDA, (int16_t)team->probe_device};
}

void probe_free(cuda_team_t *team)
{
    if (team->probe) {
        tutti_services->mc_find(UCC_MEMORY_TYPE_CUDA)
            ->free(probe_memory(team), false, PROBE_BYTES, team->probe);
        team->probe = NULL;
    }
}

static bool describe_self(cuda_team_t *team, const tutti_device_setup_t *setup)
{
    facts_t *facts = setup->mine;
    void *probe;

    facts->process = process_token();
    facts->gpu = *setup->streams->identity(setup->device);
    team->probe_device = setup->device;
    ucc_status_t status;
    do {
        status = setup->streams->try_alloc(probe_memory(team), false, PROBE_BYTES, &probe);
    } while (status == UCC_INPROGRESS && usleep(50) == 0);
    team->probe = status == UCC_OK ? probe : NULL;
    return team->probe && setup->streams->share(setup->device, probe, PROBE_BYTES, &facts->probe);
}

static bool reaches(const tutti_mc_identity_t *gpu, uint64_t other)
{
    for (unsigned i = 0; i < TUTTI_MC_MAX_REACH && !peer_access_is_disabled(); i++) {
        if (gpu->reach[i] == other) {
            return true;
        }
    }
    return gpu->id == other;
}

/* Each rank tries the next one's memory. */
static bool try_mapping(const tutti_device_setup_t *setup, const facts_t *own)
{
    const facts_t *next =
        tutti_device_facts(setup, setup->rank + 1 < setup->size ? setup->rank + 1 : 0);
    bool is_same_process = next->process == own->process;
    tutti_mc_mapping_t *mapping;
    ucc_status_t status;
    void *base;

    ((facts_t *)setup->mine)->maps_virtual &=
        is_same_process || setup->streams->can_ask(&next->probe);
    if (is_same_process) {
        return true;
    }
    do {
        status =
            setup->streams->try_map(setup->device, next->process, &next->probe, &base, &mapping);
    } while (status == UCC_INPROGRESS && usleep(50) == 0);
    if (status != UCC_OK) {
        log_warn("cannot map another rank's GPU memory; this team does without tl/cuda");
        return false;
    }
    setup->streams->unmap(mapping);
    return true;
}

static bool meet_peers(cuda_team_t *team, const tutti_device_setup_t *setup)
{
    const facts_t *own = tutti_device_facts(setup, setup->rank);
    facts_t *mine = setup->mine;

    mine->maps_virtual = true;
    for (tutti_rank_t rank = 0; rank < setup->size; rank++) {
        const facts_t *facts = tutti_device_facts(setup, rank);
        if (!reaches(&own->gpu, facts->gpu.id)) {
            log_info("a team of %u ranks cannot use tl/cuda: GPU %d %s that of rank %u",
                     setup->size, setup->device,
                     peer_access_is_disabled() ? "may not use" : "cannot reach", rank);
            return false;
        }
        bool needs_access = facts->process == own->process && facts->gpu.id != own->gpu.id;
        const void *probe = (void *)facts->probe.base; // NOLINT(performance-no-int-to-ptr)
        if (needs_access && setup->streams->reach(setup->device, probe) != UCC_OK) {
            return false;
        }
        team->processes[rank] = facts->process;
        team->gpus[rank] = facts->gpu.id;
        team->has_several_gpus |= facts->gpu.id != own->gpu.id;
        /* Peer access within a process does not extend to virtual memory. */
        mine->maps_virtual &= !needs_access;
    }
    return try_mapping(setup, own) && control_attach(&team->control, setup);
}

static void conclude(cuda_team_t *team, tutti_device_setup_t *setup)
{
    bool shares_a_gpu = false;

    probe_free(team);
    control_close_file(&team->control);
    team->maps_virtual = true;
    for (tutti_rank_t rank = 0; rank < setup->size; rank++) {
        team->maps_virtual &= ((const facts_t *)tutti_device_facts(setup, rank))->maps_virtual;
        for (tutti_rank_t other = 0; other < rank; other++) {
            shares_a_gpu |= team->gpus[other] == team->gpus[rank];
        }
    }
    setup->last_resort = team->has_several_gpus && !shares_a_gpu; /* NCCL is made for that */
}

bool cuda_connect(void *data, tutti_device_setup_t *setup)
{
    if (setup->round < 2) {
        return (setup->round == 0 ? describe_self : meet_peers)(data, setup);
    }
    conclude(data, setup);
    return true;
}
