#include "core/memory.h"

#include "core/own_cores.h"

#include <pthread.h>
#include <string.h>

memory_registry_t memory_registry;

static struct {
    pthread_mutex_t lock;
    unsigned users;
    settings_t *settings; /* the first library's, which may end before the components do */
    const tutti_mc_iface_t *open[UCC_MEMORY_TYPE_LAST];
    unsigned n_open, n_detectors, types;
} components = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void register_component(const tutti_mc_iface_t *mc)
{
    components.open[components.n_open++] = mc;
    components.types |= mc->memory_types;
    for (unsigned type = 0; type < UCC_MEMORY_TYPE_LAST; type++) {
        if (mc->memory_types >> type & 1) {
            memory_registry.by_type[type] = mc;
        }
    }
    if (!(mc->memory_types >> UCC_MEMORY_TYPE_HOST & 1)) {
        memory_registry.detectors[components.n_detectors++] = mc;
        return;
    }
    for (unsigned datatype = 0; datatype < TUTTI_DATATYPE_COUNT; datatype++) {
        for (unsigned op = 0; op < UCC_OP_LAST; op++) {
            memory_registry.host_kernels[datatype][op] = mc->host_kernel(datatype, op);
        }
    }
}

static void open_component(plugin_t *plugin)
{
    const tutti_mc_iface_t *mc = (const tutti_mc_iface_t *)plugin_load(plugin);
    const component_config_t *config;

    if (mc && mc->memory_types && !(mc->memory_types & components.types) &&
        components.n_open < UCC_MEMORY_TYPE_LAST - 1 &&
        settings_component(components.settings, plugin, &config) == UCC_OK &&
        (!mc->open || mc->open(config->values) == UCC_OK)) {
        register_component(mc);
    }
}

static void close_components(void)
{
    own_cores_close();
    while (components.n_open > 0) {
        const tutti_mc_iface_t *mc = components.open[--components.n_open];
        if (mc->close) {
            mc->close();
        }
    }
    components.n_detectors = components.types = 0;
    memset(&memory_registry, 0, sizeof memory_registry);
    settings_release(components.settings);
}

static ucc_status_t open_components(const settings_t *settings)
{
    const core_config_t *config;
    plugin_t *plugin;
    ucc_status_t status = settings_clone(settings, &components.settings);

    if (status != UCC_OK) {
        return status;
    }
    status = settings_core(components.settings, &config);
    for (unsigned i = 0; status == UCC_OK && (plugin = plugin_at(i)); i++) {
        if (plugin->layer == TUTTI_LAYER_MC && module_list_allows(config->modules, plugin)) {
            open_component(plugin);
        }
    }
    if (status == UCC_OK && !memory_component(UCC_MEMORY_TYPE_HOST)) {
        plugin = plugin_find("mc/cpu");
        log_error("mc/cpu, which %s needs, did not start: %s", plugin_library_path(),
                  !plugin           ? "it is not in the directory tutti beside the library"
                  : plugin->failure ? plugin->failure
                                    : "UCC_MODULES rules it out, or memory ran out");
        status = UCC_ERR_NOT_FOUND;
    }
    if (status != UCC_OK) {
        close_components();
    } else {
        own_cores_open(config->helper_threads);
    }
    return status;
}

ucc_status_t memory_open(const settings_t *settings)
{
    pthread_mutex_lock(&components.lock);
    ucc_status_t status = components.users ? UCC_OK : open_components(settings);
    components.users += status == UCC_OK;
    pthread_mutex_unlock(&components.lock);
    return status;
}

void memory_close(void)
{
    pthread_mutex_lock(&components.lock);
    if (--components.users == 0) {
        close_components();
    }
    pthread_mutex_unlock(&components.lock);
}
