#include "components/tl/ucp/setup.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <uct/api/uct.h>

#if HAVE_INIH
#include <ini.h>
#endif

#define SEGMENT_LEAST_BYTES (64 * KIB) /* UCX's own default */
#define SEGMENT_SLACK_BYTES 256        /* for our header and UCX's */

typedef struct {
    char variable[64];
    char value[UCX_SETTING_BYTES]; /* empty if the user has not set it */
} user_setting_t;

#if HAVE_INIH
static int setting_take(void *data, const char *section, const char *name, const char *value)
{
    user_setting_t *setting = data;
    if (strcmp(name, setting->variable) == 0) {
        snprintf(setting->value, sizeof setting->value, "%s", value);
    }
    return 1;
}
#endif

/* From where UCX reads it: its files, of which the last wins, and then the environment. */
static user_setting_t user_setting(const char *key)
{
    user_setting_t setting = {.value = ""};
    snprintf(setting.variable, sizeof setting.variable, "UCX_%s", key);
#if HAVE_INIH
    const char *const directories[] = {"/etc/ucx", getenv("HOME"), getenv("UCX_CONFIG_DIR"), "."};
    for (size_t i = 0; i < ARRAY_LENGTH(directories); i++) {
        char path[PATH_MAX];
        if (directories[i] &&
            snprintf(path, sizeof path, "%s/ucx.conf", directories[i]) < PATH_MAX) {
            ini_parse(path, setting_take, &setting);
        }
    }
#endif
    const char *value = getenv(setting.variable);
    if (value) {
        snprintf(setting.value, sizeof setting.value, "%s", value);
    }
    return setting;
}

static void config_default(ucp_config_t *config, const char *key, const char *value)
{
    if (user_setting(key).value[0]) {
        return;
    }
    log_debug("default UCX_%s=%s", key, value);
    /* Older versions take a transport's keys only without its prefix, which newer ones refuse. */
    if (strncmp(key, "TCP_", 4) != 0 || ucp_config_modify(config, key + 4, value) != UCS_OK) {
        ucp_config_modify(config, key, value);
    }
}

/* Whether UCX_TLS leaves a verbs transport of this family: "rc", "dc", "ud" or "srd". */
static bool transports_allow_verbs(const char *family)
{
    char list[UCX_SETTING_BYTES + 1], start[8];
    snprintf(list, sizeof list, ",%s", user_setting("TLS").value);
    snprintf(start, sizeof start, ",%s", family);
    if (list[1] == '^') {
        return !nic_is_named(list + 2, "ib") && !nic_is_named(list + 2, family);
    }
    return list[1] == '\0' || strstr(list, ",all") || strstr(list, ",ib") || strstr(list, start);
}

static bool transports_allow_reads(void)
{
    return transports_allow_verbs("rc") || transports_allow_verbs("dc");
}

static bool transports_allow_rdma(void)
{
    return transports_allow_reads() || transports_allow_verbs("ud") ||
           transports_allow_verbs("srd");
}

static bool transports_allow_tcp(void)
{
    user_setting_t list = user_setting("TLS");
    if (list.value[0] == '^') {
        return !nic_is_named(list.value + 1, "tcp");
    }
    return !list.value[0] || nic_is_named(list.value, "all") || nic_is_named(list.value, "tcp");
}

static bool component_drives(uct_component_h component, const char *device)
{
    uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    bool drives = false;
    if (uct_component_query(component, &attr) != UCS_OK || attr.md_resource_count == 0) {
        return false;
    }
    attr.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attr.md_resources = calloc(attr.md_resource_count, sizeof *attr.md_resources);
    if (attr.md_resources && uct_component_query(component, &attr) == UCS_OK) {
        for (unsigned i = 0; i < attr.md_resource_count; i++) {
            drives |= strcmp(attr.md_resources[i].md_name, device) == 0;
        }
    }
    free(attr.md_resources);
    return drives;
}

/* A UCX that was built without verbs would start all the same, on TCP. */
static bool ucx_drives(const rail_t *rail)
{
    uct_component_h *components;
    unsigned count;
    bool drives = false;
    if (uct_query_components(&components, &count) != UCS_OK) {
        return false;
    }
    for (unsigned i = 0; i < count && !drives; i++) {
        uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
        drives = uct_component_query(components[i], &attr) == UCS_OK &&
                 strcmp(attr.name, "ib") == 0 && component_drives(components[i], rail->name);
    }
    uct_release_component_list(components);
    return drives;
}

static void rails_offer(const tutti_tl_params_t *params, const char *devices, nic_list_t *offered)
{
    const rails_t *rails = rails_of_host();
    for (const rail_t *rail = rails->list; rail < rails->list + rails->count; rail++) {
        bool wanted = devices_are_open(devices) ? devices_rail_reaches_job(params, rail)
                                                : nic_is_named(devices, rail->name);
        if (wanted && transports_allow_rdma() && ucx_drives(rail)) {
            nic_list_add(offered, rail->name, true);
        }
    }
}

static void device_append(ucx_t *ucx, const nic_t *nic)
{
    size_t used = strlen(ucx->devices), room = sizeof ucx->devices - used;
    char port[16] = "";
    if (nic->rdma) {
        snprintf(port, sizeof port, ":%u", rail_find(nic->name)->port);
    }
    if (snprintf(ucx->devices + used, room, "%s%s%s", used ? "," : "", nic->name, port) >=
        (int)room) {
        ucx->devices[used] = '\0';
    }
}

/* Left to itself, UCX would also send over a container bridge, or whatever else is up. */
static void devices_decide(const tutti_tl_params_t *params, ucp_config_t *config, ucx_t *ucx)
{
    const net_config_t *settings = params->config;
    user_setting_t named = user_setting("NET_DEVICES");
    snprintf(ucx->devices, sizeof ucx->devices, "%s",
             devices_are_open(params->net_devices) ? named.value : params->net_devices);
    nic_list_t offered = {0};
    rails_offer(params, ucx->devices, &offered);
    ucx->rdma = offered.count > 0;
    /* Where the device cannot read, UCX emulates it, and then aborts if the reader has gone. */
    bool reads = ucx->rdma && transports_allow_reads() &&
                 rail_find(offered.nics[0].name)->fabric == FABRIC_VERBS;
    ucx->zero_copy = net_zero_copy_decide(settings, reads, ucx->rdma);
    if (!ucx->devices[0]) {
        if (!ucx->rdma) {
            devices_add_reaching_interfaces(&offered, params);
        }
        nic_choice_t choice;
        devices_choose(&offered, params, settings->nic_select, &choice);
        bool only_one = choice.index >= 0 && (ucx->rdma || choice.n_candidates > 1);
        for (int i = 0; i < (int)offered.count; i++) {
            if (!only_one || i == choice.index) {
                device_append(ucx, &offered.nics[i]);
            }
        }
    }
    if (!ucx->devices[0]) {
        snprintf(ucx->devices, sizeof ucx->devices, "all");
    }
    ucp_config_modify(config, "NET_DEVICES", ucx->devices);
}

static bool version_is_at_least(unsigned wanted_minor)
{
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    return major > 1 || minor >= wanted_minor;
}

static void config_tune(ucp_config_t *config, const net_config_t *settings, ucx_t *ucx)
{
    /* These cannot report a dead peer, and tl/shm does their work. */
    config_default(config, "TLS", "^sm,self");
    /* UCX's keepalives would end connections before UCC_LINK_TIMEOUT. */
    if (settings->keepalive) {
        config_default(config, "KEEPALIVE_INTERVAL", "inf");
    }
    if (ucx->rdma) {
        return;
    }
    if (!transports_allow_tcp()) {
        /* Only shared memory is left, which UCX would deny to endpoints that handle errors. */
        config_default(config, "MM_ERROR_HANDLING", "y");
        return;
    }
    if (settings->keepalive) {
        config_default(config, "TCP_KEEPIDLE", "inf");
    }
    config_default(config, "TCP_CONN_NB", "y"); /* or a send over a cut link blocks for minutes */
    /*
     * Left alone, UCX cuts a large message into small segments and emulates RDMA to fetch them.
     * Make each packet one write, and a zero-copy one where that is safe: UCX 1.13 completes such a
     * send twice, and aborts, if its peer dies midway. 1.22 does not.
     */
    ucx->copies_sends = !version_is_at_least(22);
    char segment[32];
    snprintf(segment, sizeof segment, "%zu",
             size_max(settings->packet_bytes, SEGMENT_LEAST_BYTES) + SEGMENT_SLACK_BYTES);
    /* UCX refuses one that is smaller than the other, so the two are the user's together. */
    if (!user_setting("TCP_TX_SEG_SIZE").value[0]) {
        config_default(config, "TCP_RX_SEG_SIZE", segment);
        if (ucx->copies_sends && !user_setting("TCP_RX_SEG_SIZE").value[0]) {
            config_default(config, "TCP_TX_SEG_SIZE", segment);
        }
    }
    config_default(config, "RNDV_THRESH", "inf");
    config_default(config, "ZCOPY_THRESH", ucx->copies_sends ? "inf" : "1");
}

/* UCX's first protocols take any destination for host memory. The second are default from 1.16. */
static bool reads_into_gpu_memory(void)
{
    return version_is_at_least(16) && !user_setting("PROTO_ENABLE").value[0];
}

ucs_status_t ucx_open(const tutti_tl_params_t *params, ucx_t *ucx)
{
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK) {
        return status;
    }
    *ucx = (ucx_t){0};
    devices_decide(params, config, ucx);
    if (params->fabric_only && !ucx->rdma) {
        ucp_config_release(config);
        return UCS_ERR_NO_DEVICE;
    }
    config_tune(config, params->config, ucx);
    bool reads = ucx->zero_copy.host || ucx->zero_copy.gpu;
    ucx->zero_copy.gpu &= reads_into_gpu_memory();
    ucp_params_t ucp_params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                               .features = UCP_FEATURE_AM | UCP_FEATURE_TAG |
                                           (reads ? UCP_FEATURE_RMA : 0) |
                                           (params->may_sleep ? UCP_FEATURE_WAKEUP : 0)};
    status = ucp_init(&ucp_params, config, &ucx->context);
    ucp_config_release(config);
    if (status == UCS_OK) {
        ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
        bool takes = ucp_context_query(ucx->context, &attr) == UCS_OK &&
                     (attr.memory_types >> UCS_MEMORY_TYPE_CUDA & 1);
        ucx->gpu = net_gpu_decide(params->config, takes, ucx->rdma);
    }
    return status;
}
