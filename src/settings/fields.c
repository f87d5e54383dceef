/* The core's own settings, and those that it adds to every component's. */
#include "settings/store.h"
#include "utils/ascii.h"

#include <string.h>

#define AT(member) .offset = offsetof(resolved_t, member)
#define HINT_DOC "It has no effect, since ranks count each other."

static const char *const wait_names[] = {[WAIT_POLL] = "poll", [WAIT_SLEEP] = "sleep", NULL};

static const tutti_config_field_t core_fields[] = {
    {"CLS", "all", "The collective layers to use.", TUTTI_CONFIG_TEXT, AT(core.cls),
     .flags = FIELD_CLS | TUTTI_CONFIG_LIB | TUTTI_CONFIG_SHARED},
    {"MODULES", "all",
     "The plug-ins that may be loaded, such as tl_shm,tl_ucp or ^cuda. A list limits only the "
     "layers that it mentions.",
     TUTTI_CONFIG_TEXT, AT(core.modules), .flags = FIELD_MODULES | TUTTI_CONFIG_PROCESS},
    {"CONFIG_FILE", "auto",
     "The configuration file. With auto it is ucc.conf in the home directory, or else in the "
     "install's share directory. Empty means none.",
     TUTTI_CONFIG_TEXT, AT(config_file), .flags = TUTTI_CONFIG_PROCESS},
    {"LOG_LEVEL", "warn", "How much is logged, by the core and by every component.",
     TUTTI_CONFIG_CHOICE, AT(log_level), .flags = TUTTI_CONFIG_PROCESS, .choices = log_level_names},
    {"LOG_FILE", "",
     "Where log lines go in place of stderr: stdout, or a file to append to, in whose name %h is "
     "the host and %p the process.",
     TUTTI_CONFIG_TEXT, AT(log_file), .flags = TUTTI_CONFIG_PROCESS},
    {"COLL_TRACE", "warn",
     "Logs each collective with its component and algorithm: at info on rank 0, and at debug or "
     "trace on all ranks, in more detail.",
     TUTTI_CONFIG_CHOICE, AT(core.coll_trace), .flags = TUTTI_CONFIG_PROCESS,
     .choices = log_level_names},
    {"STATS", "n",
     "Prints at exit how many collectives each component ran or refused, and the bytes that "
     "networks copied.",
     TUTTI_CONFIG_BOOL, AT(core.stats), .flags = TUTTI_CONFIG_PROCESS},
    {"CHECK", "n",
     "Makes ranks compare their arguments before each collective, at the cost of a barrier.",
     TUTTI_CONFIG_BOOL, AT(core.check), .flags = TUTTI_CONFIG_SHARED},
    {"REPRODUCIBLE", "n",
     "Makes floating-point sums and products depend only on the inputs, by taking them in rank "
     "order.",
     TUTTI_CONFIG_BOOL, AT(core.reproducible), .flags = TUTTI_CONFIG_SHARED},
    {"MPI_DERIVED_TYPES", "y",
     "Whether an Open MPI program may use derived datatypes in collectives. With n, scatter, "
     "in-place alltoall(v) and empty calls are no longer left to Open MPI.",
     TUTTI_CONFIG_BOOL, AT(core.mpi_derived_types), .flags = TUTTI_CONFIG_SHARED},
    {"MPI_EXACT_COUNTS", "n",
     "Whether an Open MPI program's receive counts always equal what is sent. With y, gatherv, "
     "scatterv and alltoallv save an exchange of lengths.",
     TUTTI_CONFIG_BOOL, AT(core.mpi_exact_counts), .flags = TUTTI_CONFIG_SHARED},
    {"WAIT", "poll", "Whether a rank that waits for long keeps polling, or sleeps.",
     TUTTI_CONFIG_CHOICE, AT(core.wait), .choices = wait_names},
    {"PROGRESS_THREAD", "n", "Gives each context a thread that advances its collectives.",
     TUTTI_CONFIG_BOOL, AT(core.progress_thread)},
    {"HELPER_THREADS", "auto",
     "How many threads help a rank with large copies and reductions. With auto they use the cores "
     "that are the rank's own; 0 turns them off.",
     TUTTI_CONFIG_UINT, AT(core.helper_threads), .flags = TUTTI_CONFIG_PROCESS, .most = 31},
    {"STUCK_WARNING", "60s",
     "A collective that is pending for this long logs, once, which ranks it waits for.",
     TUTTI_CONFIG_SECONDS, AT(core.stuck_warning)},
    {"GPU_MESSAGE_WAIT", "5ms",
     "How long a triggered message or a short send in GPU memory waits for its other end, plus "
     "1 ms for each 2 MB. It then goes through the host.",
     TUTTI_CONFIG_SECONDS, AT(core.gpu_message_wait)},
    {"GPU_OVERTAKE_WAIT", "10s",
     "How long a triggered collective waits for the other ranks rather than get ahead of a GPU "
     "message with one of them. A team that has waited this long once never waits again.",
     TUTTI_CONFIG_SECONDS, AT(core.gpu_overtake_wait)},
    {"LINK_TIMEOUT", "60s", "A network link that is silent for this long counts as cut.",
     TUTTI_CONFIG_SECONDS, AT(core.link_timeout)},
    {"CONNECT_TIMEOUT", "10m", "How long making a context or a team waits for the other ranks.",
     TUTTI_CONFIG_SECONDS, AT(core.connect_timeout)},
    {"SHRINK_MAJORITY", "y",
     "Whether a team goes on after a cut only with a majority of its ranks. With n every side "
     "does.",
     TUTTI_CONFIG_BOOL, AT(core.shrink_majority), .flags = TUTTI_CONFIG_SHARED},
    {"NET_DEVICES", "all", "The network devices to use, as a comma list of their names.",
     TUTTI_CONFIG_TEXT, AT(core.net_devices)},
    {"ESTIMATED_NUM_EPS", "0", "The job's ranks, as clients hint. " HINT_DOC, TUTTI_CONFIG_TEXT,
     AT(hints[0])},
    {"ESTIMATED_NUM_PPN", "0", "The ranks of a host, as clients hint. " HINT_DOC, TUTTI_CONFIG_TEXT,
     AT(hints[1])},
    {"NODE_LOCAL_ID", "auto", "The rank within its host, as clients hint. " HINT_DOC,
     TUTTI_CONFIG_TEXT, AT(hints[2])},
};

/* An MC has the first of these, a TL the first two, and a CL all. */
static const tutti_config_field_t common_fields[] = {
    {"LOG_LEVEL", "warn", "How much this component logs.", TUTTI_CONFIG_CHOICE, AT(log_level),
     .choices = log_level_names},
    {"TUNE", "", "Rules that change this component's score or choose its algorithm.",
     TUTTI_CONFIG_TEXT, AT(rules), .flags = FIELD_TUNE | TUTTI_CONFIG_SHARED},
    {"TLS", "all", "The transports that this layer may use.", TUTTI_CONFIG_TEXT, AT(component.tls),
     .flags = FIELD_TLS | TUTTI_CONFIG_SHARED},
};

unsigned settings_count_common(const plugin_t *plugin)
{
    return plugin->layer == TUTTI_LAYER_MC ? 1 : plugin->layer == TUTTI_LAYER_TL ? 2 : 3;
}

const tutti_config_field_t *settings_field(const plugin_t *plugin, unsigned index)
{
    if (!plugin) {
        return index < ARRAY_LENGTH(core_fields) ? &core_fields[index] : NULL;
    }
    if (index < settings_count_common(plugin)) {
        return &common_fields[index];
    }
    const tutti_config_field_t *own = plugin->entry->component->config.fields;
    index -= settings_count_common(plugin);
    return own && own[index].name ? &own[index] : NULL;
}

const tutti_config_field_t *settings_find_field(const plugin_t *plugin, const char *key)
{
    const tutti_config_field_t *field;
    for (unsigned i = 0; (field = settings_field(plugin, i)) && strcmp(field->name, key) != 0;
         i++) {
    }
    return field;
}

const tutti_config_field_t *settings_common_field(const char *key)
{
    for (size_t i = 0; i < ARRAY_LENGTH(common_fields); i++) {
        if (strcmp(common_fields[i].name, key) == 0) {
            return &common_fields[i];
        }
    }
    return NULL;
}

char *settings_full_name(const char *component, const char *key, char name[SETTING_NAME_BYTES])
{
    snprintf(name, SETTING_NAME_BYTES, "%s%s%s", component ? component : "", component ? "_" : "",
             key);
    for (char *letter = name; *letter; letter++) {
        *letter = *letter == '/' ? '_' : ascii_upper(*letter);
    }
    return name;
}
