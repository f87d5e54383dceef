#include "settings/plugins.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const char *const layer_names[] = {
    [TUTTI_LAYER_CL] = "cl", [TUTTI_LAYER_TL] = "tl", [TUTTI_LAYER_MC] = "mc"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool scanned;
static plugin_t plugins[PLUGIN_MAX];
static unsigned n_plugins;
static char library_path[PATH_MAX];

/* "libtutti_tl_shm.so" holds tl/shm. */
static bool name_from_file(const char *file, plugin_t *plugin)
{
    char layer[3], name[25];
    int end = 0;
    if (sscanf(file, "libtutti_%2[a-z]_%24[a-z0-9_].so%n", layer, name, &end) != 2 || end == 0 ||
        file[end]) {
        return false;
    }
    snprintf(plugin->name, sizeof(plugin->name), "%s/%s", layer, name);
    for (plugin->layer = 0; plugin->layer < ARRAY_LENGTH(layer_names); plugin->layer++) {
        if (strcmp(layer, layer_names[plugin->layer]) == 0) {
            return true;
        }
    }
    return false;
}

static plugin_t *find_listed(const char *name)
{
    for (unsigned i = 0; i < n_plugins; i++) {
        if (strcmp(plugins[i].name, name) == 0) {
            return &plugins[i];
        }
    }
    return NULL;
}

static ucc_status_t list_file(const char *file, const char *path)
{
    plugin_t plugin = {0};
    if (!name_from_file(file, &plugin) || find_listed(plugin.name)) {
        return UCC_OK;
    }
    if (n_plugins == PLUGIN_MAX) {
        log_error("%s is a plug-in beyond the limit of %d", path, PLUGIN_MAX);
        return UCC_ERR_NO_RESOURCE;
    }
    if (!(plugin.path = strdup(path))) {
        return UCC_ERR_NO_MEMORY;
    }
    plugin.heavy = strcmp(plugin.name, "tl/ucp") == 0 || strcmp(plugin.name, "tl/ofi") == 0 ||
                   strcmp(plugin.name, "tl/mpi") == 0;
    plugins[n_plugins++] = plugin;
    return UCC_OK;
}

/* The path is made absolute, since the application may change its directory before a load. */
static ucc_status_t list_directory(const char *path, tutti_log_level_t if_unreadable)
{
    char directory[PATH_MAX];
    DIR *files = realpath(path, directory) ? opendir(directory) : NULL;
    if (!files) {
        tutti_log_at(if_unreadable, "cannot look for plug-ins in %s: %s", path, strerror(errno));
        return if_unreadable == TUTTI_LOG_LEVEL_ERROR ? UCC_ERR_NO_RESOURCE : UCC_OK;
    }
    ucc_status_t status = UCC_OK;
    for (const struct dirent *file; status == UCC_OK && (file = readdir(files));) {
        char file_path[PATH_MAX + NAME_MAX + 1];
        snprintf(file_path, sizeof(file_path), "%s/%s", directory, file->d_name);
        status = list_file(file->d_name, file_path);
    }
    closedir(files);
    return status;
}

/* Of two plug-ins with one name, the first found wins. */
static ucc_status_t list_all(void)
{
    char path[PATH_MAX + sizeof("/tutti")];
    const char *rest = secure_getenv("UCC_COMPONENT_PATH");
    while (rest && *rest) {
        size_t length = strcspn(rest, ":");
        snprintf(path, sizeof(path), "%.*s", (int)length, rest);
        ucc_status_t status = length > 0 ? list_directory(path, TUTTI_LOG_LEVEL_WARN) : UCC_OK;
        if (status != UCC_OK) {
            return status;
        }
        rest += length + (rest[length] == ':');
    }
    Dl_info library;
    if (!dladdr(plugins, &library) || !realpath(library.dli_fname, library_path)) {
        log_error("cannot find the library's own file: %s", strerror(errno));
        return UCC_ERR_NO_RESOURCE;
    }
    int directory_length = strrchr(library_path, '/') - library_path;
    snprintf(path, sizeof(path), "%.*s/tutti", directory_length, library_path);
    return list_directory(path, TUTTI_LOG_LEVEL_ERROR);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const plugin_t *)a)->name, ((const plugin_t *)b)->name);
}

ucc_status_t plugin_scan(void)
{
    if (scanned) {
        return UCC_OK;
    }
    pthread_mutex_lock(&lock);
    ucc_status_t status = scanned ? UCC_OK : list_all();
    if (status != UCC_OK) {
        while (n_plugins > 0) {
            free(plugins[--n_plugins].path);
        }
    } else if (!scanned) {
        qsort(plugins, n_plugins, sizeof(plugins[0]), compare_names);
        scanned = true;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

ucc_status_t plugin_add(const char *name, const char *path)
{
    char file[64] = "";
    if (name && strlen(name) > 2 && name[2] == '/') {
        snprintf(file, sizeof(file), "libtutti_%.2s_%s.so", name, name + 3);
    }
    if (!path || !name_from_file(file, &(plugin_t){0})) {
        log_error("uccx_add_component needs a name such as tl/mpi, and a path");
        return UCC_ERR_INVALID_PARAM;
    }
    pthread_mutex_lock(&lock);
    ucc_status_t status = scanned ? UCC_ERR_NO_RESOURCE : list_file(file, path);
    pthread_mutex_unlock(&lock);
    return status;
}

plugin_t *plugin_at(unsigned index)
{
    return plugin_scan() == UCC_OK && index < n_plugins ? &plugins[index] : NULL;
}

plugin_t *plugin_find(const char *name)
{
    return plugin_scan() == UCC_OK ? find_listed(name) : NULL;
}

const char *plugin_library_path(void)
{
    return plugin_scan() == UCC_OK ? library_path : "";
}

/* Network libraries take over SIGSEGV and more as they load, without being asked to. */
static void *open_keeping_signals(const char *path)
{
    struct sigaction before[SIGSYS + 1] = {0}, after;
    stack_t stack;
    sigaltstack(NULL, &stack);
    for (int number = 1; number <= SIGSYS; number++) {
        sigaction(number, NULL, &before[number]);
    }
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    for (int number = 1; number <= SIGSYS; number++) {
        if (sigaction(number, NULL, &after) == 0 && after.sa_handler != before[number].sa_handler) {
            sigaction(number, &before[number], NULL);
        }
    }
    sigaltstack(&stack, NULL);
    return handle;
}

/* Returns why the plug-in is unusable, or NULL. */
static const char *open_plugin(plugin_t *plugin)
{
    bool keep_signals = plugin->heavy && !getenv("UCX_HANDLE_ERRORS");
    void *handle = keep_signals ? open_keeping_signals(plugin->path)
                                : dlopen(plugin->path, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        const char *failure = dlerror();
        return failure ? failure : "dlopen failed";
    }
    const tutti_component_entry_t *entry = dlsym(handle, "tutti_component");
    const char *failure = NULL;
    if (!entry) {
        failure = "it has no COMPONENT_EXPORT";
    } else if (entry->abi != TUTTI_COMPONENT_ABI) {
        failure = "it was built for another version of the component interface";
    } else if (entry->component->layer != plugin->layer ||
               strcmp(entry->component->name, plugin->name) != 0) {
        failure = "its component's layer and name are not those in its file name";
    }
    if (failure) {
        dlclose(handle);
        return failure;
    }
    *entry->services = tutti_services;
    *entry->log_channel =
        (tutti_log_channel_t){plugin->name, tutti_log_level(), tutti_log_channel.write};
    plugin->entry = entry;
    return NULL;
}

const tutti_component_t *plugin_load(plugin_t *plugin)
{
    static char no_memory[] = "out of memory";
    pthread_mutex_lock(&lock);
    if (!plugin->entry && !plugin->failure) {
        const char *failure = open_plugin(plugin);
        if (failure) {
            char *copy = strdup(failure);
            plugin->failure = copy ? copy : no_memory;
            log_info("cannot load %s from %s: %s", plugin->name, plugin->path, plugin->failure);
        }
    }
    const tutti_component_t *component = plugin->entry ? plugin->entry->component : NULL;
    pthread_mutex_unlock(&lock);
    return component;
}

void attr_clear(void *attr, size_t bytes)
{
    memset((char *)attr + sizeof(uint64_t), 0, bytes - sizeof(uint64_t));
}

void component_get_lib_attr(const tutti_component_t *component, tutti_component_lib_attr_t *attr)
{
    tutti_component_lib_attr_t all = {
        .mask = attr->mask,
        .flags = component->flags,
        .thread_mode = UCC_THREAD_MULTIPLE,
        .coll_types = TUTTI_COLLS_ALL,
        .min_team_size = 1,
        .max_team_size = UINT32_MAX,
    };
    if (component->lib_attr) {
        component->lib_attr(&all);
    }
    attr_clear(attr, sizeof(*attr));
    attr->flags = all.flags;
    if (attr->mask & TUTTI_COMPONENT_ATTR_THREAD_MODE) {
        attr->thread_mode = all.thread_mode;
    }
    if (attr->mask & TUTTI_COMPONENT_ATTR_COLL_TYPES) {
        attr->coll_types = all.coll_types;
    }
    if (attr->mask & TUTTI_COMPONENT_ATTR_TEAM_SIZES) {
        attr->min_team_size = all.min_team_size;
        attr->max_team_size = all.max_team_size;
    }
}

ucc_status_t component_get_context_attr(const tutti_component_t *component,
                                        tutti_tl_context_t *context,
                                        tutti_component_context_attr_t *attr)
{
    void *address = attr->address;
    attr_clear(attr, sizeof(*attr));
    attr->address = address;
    attr->flags = component->flags;
    if (!context || !context->iface->context_attr ||
        !(attr->mask & (TUTTI_COMPONENT_ATTR_ADDRESS | TUTTI_COMPONENT_ATTR_ADDRESS_BYTES))) {
        return UCC_OK;
    }
    ucc_status_t status = context->iface->context_attr(context, attr);
    if (!(attr->mask & TUTTI_COMPONENT_ATTR_ADDRESS_BYTES)) {
        attr->address_bytes = 0;
    }
    return status;
}
