/* A transport with a setting of each type, which is never opened. */
#include "components/tl/tl.h"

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
static const config_field_t fields[] = {
    {"PROBE_FLAG", "n", "A flag.", CONFIG_BOOL, AT(flag)},
    {"PROBE_COUNT", "4", "A count.", CONFIG_UINT, AT(count), .least = 2, .most = 32},
    {"PROBE_MODE", "auto", "A choice.", CONFIG_CHOICE, AT(mode), .choices = modes},
    {"PROBE_BYTES", "64k", "A size.", CONFIG_SIZE, AT(bytes)},
    {"PROBE_DELAY", "1", "A time.", CONFIG_SECONDS, AT(delay)},
    {"PROBE_LABEL", "none", "A text.", CONFIG_TEXT, AT(label), .flags = CONFIG_HIDDEN},
    {0},
};

static const method_t *probe_method(unsigned index)
{
    static const method_t method = {"guess", UCC_COLL_TYPE_ALLREDUCE, "guesses the sum"};
    return index == 0 ? &method : NULL;
}

/* Sets fields whether or not the mask asks for them. */
static void probe_lib_attr(component_lib_attr_t *attr)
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

static ucc_status_t probe_context_create(const tl_params_t *params, tl_context_t **context)
{
    return UCC_ERR_NO_RESOURCE;
}

static const tl_iface_t probe = {
    .component = {.layer = LAYER_TL,
                  .name = "tl/probe",
                  .score = 3,
                  .flags = COMPONENT_FLAG_COLLECTIVES | COMPONENT_FLAG_OPT_IN,
                  .config = {fields, sizeof(probe_config_t)},
                  .method = probe_method,
                  .lib_attr = probe_lib_attr,
                  .report = probe_report},
    .context_create = probe_context_create,
};

/* COMPONENT_EXPORT, but with a version that a test can change. */
const services_t *services;
log_channel_t log_channel;
EXPORTED component_entry_t tutti_component = {COMPONENT_ABI, &probe.component, &services,
                                              &log_channel};

__attribute__((constructor)) static void choose_version(void)
{
    tutti_component.abi += getenv("PROBE_IS_NEWER") != NULL;
}
