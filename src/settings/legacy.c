/* Variables that existing job scripts set: UCC's, its clients', and our own earlier names. */
#include "settings/store.h"
#include "utils/ascii.h"

#include <fnmatch.h>
#include <string.h>

typedef ucc_status_t (*mapping_t)(settings_t *settings, const entry_t *entry, const char *key,
                                  problem_t *problem);

/* Sets our counterpart, if this install has it. */
static ucc_status_t derive(settings_t *settings, const entry_t *entry, const char *component,
                           const char *key, const char *text, problem_t *problem)
{
    plugin_t *plugin = component ? plugin_find(component) : NULL;
    bool present = !component || (plugin && settings_load(settings, plugin));
    const tutti_config_field_t *field = present ? settings_find_field(plugin, key) : NULL;
    if (!field || !*text) {
        return UCC_OK;
    }
    config_value_t value;
    char most[CONFIG_FORMAT_BYTES];
    /* UCC's numbers have no upper limits. */
    if (field->type == TUTTI_CONFIG_UINT && field->most &&
        config_parse_uint(text, UINT_MAX, &value.number) && value.number > field->most) {
        text = config_value_format(field, (config_value_t){.number = field->most}, most);
    }
    ucc_status_t status = config_value_parse(field, text, &value, problem);
    if (status != UCC_OK) {
        return status;
    }
    char name[SETTING_NAME_BYTES];
    origin_t origin = entry->origin;
    origin.derived = true;
    return settings_add(settings, origin, settings_full_name(component, key, name), text);
}

static ucc_status_t map_check(settings_t *settings, const entry_t *entry, const char *key,
                              problem_t *problem)
{
    return derive(settings, entry, NULL, "CHECK", entry->value, problem);
}

/* In UCC, 0 leaves the choice to the library. */
static bool is_default(const char *value)
{
    return strcmp(value, "0") == 0 || ascii_case_equal(value, "auto");
}

/* A radix for each range of sizes ("0-4k:host:2,...") has no counterpart. */
static ucc_status_t map_radix(settings_t *settings, const entry_t *entry, const char *key,
                              problem_t *problem)
{
    bool usable = !is_default(entry->value) && !strchr(entry->value, ':');
    return usable ? derive(settings, entry, "cl/basic", key, entry->value, problem) : UCC_OK;
}

static ucc_status_t map_posts(settings_t *settings, const entry_t *entry, const char *key,
                              problem_t *problem)
{
    return is_default(entry->value)
               ? UCC_OK
               : derive(settings, entry, "cl/basic", "PAIRWISE_WINDOW", entry->value, problem);
}

/* "thresh=64k:fragsize=1m:pdepth=2:ordered" */
static ucc_status_t map_pipeline(settings_t *settings, const entry_t *entry, const char *key,
                                 problem_t *problem)
{
    static const char *const parts[][3] = {{"fragsize=", "FRAGMENT_SIZE", "STAGE_SIZE"},
                                           {"pdepth=", "FRAGMENT_WINDOW", "STAGE_WINDOW"}};
    bool is_hier = !strstr(key, "_KN_");
    ucc_status_t status = UCC_OK;
    for (size_t i = 0; status == UCC_OK && i < ARRAY_LENGTH(parts); i++) {
        const char *part = entry->value;
        size_t length = strlen(parts[i][0]);
        while (*part && !ascii_case_equal_n(part, parts[i][0], length)) {
            part++;
        }
        char text[32];
        if (*part && sscanf(part + length, "%31[^:]", text) == 1) {
            status = derive(settings, entry, is_hier ? "cl/hier" : "cl/basic",
                            parts[i][1 + is_hier], text, problem);
        }
    }
    return status;
}

/* The first row that matches counts. Both columns are patterns; blanks separate keys. */
static const struct {
    const char *component, *keys;
    mapping_t map;
} legacy[] = {
    {"", "CHECK_ASYMMETRIC_DT", map_check},
    {"",
     "PROFILE_MODE PROFILE_FILE PROFILE_LOG_SIZE LOG_FILE_SIZE LOG_FILE_ROTATE LOG_BUFFER "
     "LOG_DATA_SIZE LOG_PRINT_ENABLE LOG_LEVEL_TRIGGER WARN_UNUSED_ENV_VARS "
     "LOCK_FREE_PROGRESS_Q TEAM_IDS_POOL_SIZE INTERNAL_OOB "
     "THROTTLE_PROGRESS",
     NULL},
    /* What build scripts and environment modules set. */
    {"",
     "HOME ROOT DIR PATH PREFIX VERSION BRANCH COMMIT INSTALL_* *_DIR *_DIRS LIB LIBS LIBRARIES "
     "INCLUDE CFLAGS LDFLAGS",
     NULL},
    /* PyTorch's own, which share the prefix TORCH_UCC_. */
    {"",
     "BLOCKING_WAIT *_BLOCKING_WAIT SHARED_COMM USE_ALLGATHERV USE_FUTURE PROFILING_ENABLE "
     "ENABLE_HEALTH_CHECK ENABLE_COMMS_LOGGER COMMS_TRACE_OUTPUT_DIR LIBRARY_PATH",
     NULL},
    {"[ct]l/*", "USE_TUNING MIN_TEAM_SIZE", NULL},
    {"cl/hier",
     "NODE_SBGP_TLS NODE_LEADERS_SBGP_TLS NET_SBGP_TLS FULL_SBGP_TLS ALLTOALLV_SPLIT_NODE_THRESH",
     NULL},
    {"cl/hier",
     "ALLREDUCE_SPLIT_RAIL_PIPELINE ALLREDUCE_RAB_PIPELINE BCAST_2STEP_PIPELINE "
     "REDUCE_2STEP_PIPELINE",
     map_pipeline},
    {"tl/ucp",
     "KN_RADIX BARRIER_KN_RADIX FANIN_KN_RADIX FANOUT_KN_RADIX ALLREDUCE_KN_RADIX "
     "ALLREDUCE_SRA_KN_RADIX REDUCE_SCATTER_KN_RADIX ALLGATHER_KN_RADIX BCAST_KN_RADIX "
     "BCAST_SAG_KN_RADIX REDUCE_KN_RADIX REDUCE_SRG_KN_RADIX GATHER_KN_RADIX SCATTER_KN_RADIX",
     map_radix},
    {"tl/ucp", "ALLREDUCE_SRA_KN_PIPELINE REDUCE_SRG_KN_PIPELINE", map_pipeline},
    {"tl/ucp", "ALLTOALL_PAIRWISE_NUM_POSTS ALLTOALLV_PAIRWISE_NUM_POSTS", map_posts},
    {"tl/ucp",
     "ALLGATHER_BATCHED_NUM_POSTS GATHERV_LINEAR_NUM_POSTS SCATTERV_LINEAR_NUM_POSTS "
     "ALLTOALLV_HYBRID_* ALLTOALL_ONESIDED_* ALLREDUCE_SLIDING_WIN_* SCATTER_KN_ENABLE_RECV_ZCOPY "
     "REDUCE_AVG_PRE_OP REDUCE_SCATTER_RING_BIDIRECTIONAL REDUCE_SCATTERV_RING_BIDIRECTIONAL "
     "USE_TOPO RANKS_REORDERING PRECONNECT NPOLLS OOB_NPOLLS PRE_REG_MEM SERVICE_* "
     "LOCAL_COPY_TYPE MEMTYPE_COPY_ENABLE EXPORTED_MEMORY_HANDLE",
     NULL},
    {"tl/cuda",
     "MAX_CONCURRENT SCRATCH_SIZE ALLGATHER_RING_MAX_RINGS ALLGATHER_RING_NUM_CHUNKS "
     "REDUCE_SCATTER_RING_MAX_RINGS TOPO_CACHE_ENABLE NVLS_* ALLTOALL_USE_COPY_ENGINE",
     NULL},
    {"tl/nccl", "SYNC BLOCKING LAZY_INIT", NULL},
    {"mc/*", "MPOOL_ELEM_SIZE MPOOL_MAX_ELEMS", NULL},
    {"", "SYSINFO_*", NULL},
};

static bool next_key(const char **rest, char key[SETTING_NAME_BYTES])
{
    size_t length = strcspn(*rest, " ");
    memcpy(key, *rest, length);
    key[length] = '\0';
    *rest += length + ((*rest)[length] == ' ');
    return length > 0;
}

/* The component is "" for the core, and NULL for any other. */
ucc_status_t legacy_accept(settings_t *settings, const entry_t *entry, const char *component,
                           const char *key, problem_t *problem)
{
    for (size_t i = 0; i < ARRAY_LENGTH(legacy); i++) {
        if (component && fnmatch(legacy[i].component, component, 0) != 0) {
            continue;
        }
        char pattern[SETTING_NAME_BYTES];
        for (const char *rest = legacy[i].keys; next_key(&rest, pattern);) {
            if (fnmatch(pattern, key, 0) == 0) {
                return legacy[i].map ? legacy[i].map(settings, entry, key, problem) : UCC_OK;
            }
        }
    }
    return UCC_ERR_NOT_FOUND;
}

/* Only those that have an effect are worth suggesting. */
void legacy_suggest(nearest_t *nearest)
{
    for (size_t i = 0; i < ARRAY_LENGTH(legacy); i++) {
        char key[SETTING_NAME_BYTES];
        for (const char *rest = legacy[i].keys; legacy[i].map && next_key(&rest, key);) {
            settings_suggest(nearest, *legacy[i].component ? legacy[i].component : NULL, key);
        }
    }
}

void legacy_rename(char name[SETTING_NAME_BYTES])
{
    static const char *const renamed[][2] = {
        {"CELL_SIZE", "BOUNCE_SIZE"},
        {"TL_SHM_CELL_SIZE", "TL_SHM_BOUNCE_SIZE"},
        {"LIFELINE", "KEEPALIVE"},
        {"TL_MPI_LIFELINE", "TL_MPI_KEEPALIVE"},
        {"TL_OFI_LIFELINE", "TL_OFI_KEEPALIVE"},
        {"TL_UCP_LIFELINE", "TL_UCP_KEEPALIVE"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(renamed); i++) {
        if (strcmp(name, renamed[i][0]) == 0) {
            snprintf(name, SETTING_NAME_BYTES, "%s", renamed[i][1]);
        }
    }
}
