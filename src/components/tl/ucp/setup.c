#include "components/tl/ucp/setup.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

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

static bool transports_allow_rdma(void)
{
    char list[UCX_SETTING_BYTES + 1];
    snprintf(list, sizeof list, ",%s", user_setting("TLS").value);
    if (list[1] == '^') {
        return !nic_is_named(list + 2, "ib");
    }
    const char *const starts[] = {",all", ",ib", ",rc", ",ud", ",dc", ",srd"};
    for (size_t i = 0; i < ARRAY_LENGTH(starts); i++) {
        if (strstr(list, starts[i])) {
            return true;
        }
    }
    return list[1] == '\0';
}

static bool transports_allow_tcp(void)
{
    user_setting_t list = user_setting("TLS");
    if (list.value[0] == '^') {
        return !nic_is_named(list.value + 1, "tcp");
    }
    return !list.value[0] || nic_is_named(list.value, "all") || nic_is_named(list.value, "tcp");
}

/* Left to itself, UCX would also send over a container bridge, or whatever else is up. */
static void devices_join(const nic_list_t *list, char *text, size_t room)
{
    size_t used = 0;

    for (unsigned i = 0; i < list->count && used + strlen(list->nics[i].name) + 1 < room; i++) {
        used += snprintf(text + used, room - used, "%s%s", i ? "," : "", list->nics[i].name);
    }
}

static void devices_decide(const tutti_tl_params_t *params, ucp_config_t *config, ucx_t *ucx)
{
    const net_config_t *settings = params->config;
    user_setting_t named = user_setting("NET_DEVICES");
    snprintf(ucx->devices, sizeof ucx->devices, "%s",
             devices_are_open(params->net_devices) ? named.value : params->net_devices);
    bool open = devices_are_open(ucx->devices);

    nic_list_t offered = {0};
    if (transports_allow_rdma()) {
        devices_add_rdma(&offered);
    }
    for (unsigned i = 0; i < offered.count; i++) {
        ucx->rdma |= open || nic_is_named(ucx->devices, offered.nics[i].name);
    }
    if (open && !named.value[0]) {
        devices_add_reaching_interfaces(&offered, params);
        nic_choice_t choice;
        devices_choose(&offered, params, settings->nic_select, &choice);
        if (choice.index >= 0 && choice.n_candidates > 1) {
            snprintf(ucx->devices, sizeof ucx->devices, "%s%s", offered.nics[choice.index].name,
                     offered.nics[choice.index].rdma ? ":1" : "");
        } else if (!ucx->rdma) {
            devices_join(&offered, ucx->devices, sizeof ucx->devices);
        }
    }
    if (!ucx->devices[0]) {
        snprintf(ucx->devices, sizeof ucx->devices, "all");
    }
    ucp_config_modify(config, "NET_DEVICES", ucx->devices);
}

static void config_tune(ucp_config_t *config, const net_config_t *settings, const ucx_t *ucx)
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
     * Make each packet one write. It must be a zero-copy one: a copied send counts as complete
     * while its tail still waits in UCX for a full socket.
     */
    char segment[32];
    snprintf(segment, sizeof segment, "%zu",
             size_max(settings->packet_bytes, SEGMENT_LEAST_BYTES) + SEGMENT_SLACK_BYTES);
    /* UCX refuses one that is smaller than the other, so the two are the user's together. */
    if (!user_setting("TCP_TX_SEG_SIZE").value[0]) {
        config_default(config, "TCP_RX_SEG_SIZE", segment);
    }
    config_default(config, "RNDV_THRESH", "inf");
    config_default(config, "ZCOPY_THRESH", "1");
}

/* A UCX built without verbs starts all the same, on TCP. Only this text lists its devices. */
bool ucx_drives_rdma(const ucx_t *ucx)
{
    nic_list_t devices = {0};
    char *text = NULL, resource[NIC_NAME_BYTES + 2];
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    bool drives = false;

    if (stream) {
        ucp_context_print_info(ucx->context, stream);
        fclose(stream);
    }
    devices_add_rdma(&devices);
    for (unsigned i = 0; text && i < devices.count; i++) {
        snprintf(resource, sizeof resource, "/%s:", devices.nics[i].name);
        drives |= strstr(text, resource) != NULL;
    }
    free(text);
    return drives;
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
    config_tune(config, params->config, ucx);
    ucp_params_t ucp_params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                               .features = UCP_FEATURE_AM | UCP_FEATURE_TAG |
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
