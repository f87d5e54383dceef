/* A transport with a setting of each type, which is never opened. */
#include "plugin/tl.h"
#include "utils/common.h"

#include <stdlib.h>

typedef struct {
    bool flag;
    unsigned count, mode;
    size_t bytes;
    double delay;
    const char *label;
} probe_config_t;

#define AT(member) .offset = offsetof(probe_config_t, member)

static const char *const modes[] = {"auto", "y", "n", "eager", NULL};
static const tutti_config_field_t fields[] = {
    {"PROBE_FLAG", "n", "A flag.", TUTTI_CONFIG_BOOL, AT(flag)},
    {"PROBE_COUNT", "4", "A count.", TUTTI_CONFIG_UINT, AT(count), .least = 2, .most = 32},
    {"PROBE_MODE", "auto", "A choice.", TUTTI_CONFIG_CHOICE, AT(mode), .choices = modes},
    {"PROBE_BYTES", "64k", "A size.", TUTTI_CONFIG_SIZE, AT(bytes)},
    {"PROBE_DELAY", "1", "A time.", TUTTI_CONFIG_SECONDS, AT(delay)},
    {"PROBE_LABEL", "none", "A text.", TUTTI_CONFIG_TEXT, AT(label), .flags = TUTTI_CONFIG_HIDDEN},
    {0},
};

static const tutti_method_t *probe_method(unsigned index)
{
    static const tutti_method_t method = {"guess", UCC_COLL_TYPE_ALLREDUCE, "guesses the sum"};
    return index == 0 ? &method : NULL;
}

/* Sets fields whether or not the mask asks for them. */
static void probe_lib_attr(tutti_component_lib_attr_t *attr)
{
    attr->max_team_size = 7;
}

static ucc_status_t probe_report(const void *values, FILE *stream)
{
    const probe_config_t *config = values;
    fprintf(stream, "%d %u %u %zu %g %s\n", config->flag, config->count, config->mode,
            config->bytes, config->delay, config->label);
    log_info("probed");
    return config->flag ? UCC_OK : UCC_ERR_NO_RESOURCE;
}

static ucc_status_t probe_context_create(const tutti_tl_params_t *params,
                                         tutti_tl_context_t **context)
{
    return UCC_ERR_NO_RESOURCE;
}

static const tutti_tl_iface_t probe = {
    .component = {.layer = TUTTI_LAYER_TL,
                  .name = "tl/probe",
                  .score = 3,
                  .flags = TUTTI_COMPONENT_FLAG_COLLECTIVES | TUTTI_COMPONENT_FLAG_OPT_IN,
                  .config = {fields, sizeof(probe_config_t)},
                  .method = probe_method,
                  .lib_attr = probe_lib_attr,
                  .report = probe_report},
    .context_create = probe_context_create,
};

/* TUTTI_COMPONENT_EXPORT, but with a version that a test can change. */
const tutti_services_t *tutti_services;
tutti_log_channel_t tutti_log_channel;
TUTTI_EXPORTED tutti_component_entry_t tutti_component = {TUTTI_COMPONENT_ABI, &probe.component,
                                                          &tutti_services, &tutti_log_channel};

__attribute__((constructor)) static void choose_version(void)
{
    tutti_component.abi += getenv("PROBE_IS_NEWER") != NULL;
}
