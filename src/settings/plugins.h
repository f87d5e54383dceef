/* Finds and loads plug-ins, and asks them for their attributes. All of it is thread-safe. */
#pragma once

#include "plugin/cl.h"
#include "plugin/mc.h"
#include "utils/common.h"

#define PLUGIN_MAX 32

/* A plug-in file. It is loaded when first needed, and stays for the life of the process. */
typedef struct {
    char name[32]; /* "tl/shm" */
    tutti_layer_t layer;
    /* Links a network library, which is slow to load: plugin_load() it only with good reason. */
    bool heavy;
    char *path;
    const tutti_component_entry_t *entry; /* NULL until loaded */
    char *failure;                        /* why it could not be loaded, or NULL */
} plugin_t;

/* Before the scan, and so ahead of a file of the same name. */
ucc_status_t plugin_add(const char *name, const char *path);
/* Lists the plug-ins, once. The calls below do it too, but cannot say why it fails. */
ucc_status_t plugin_scan(void);
/* The plug-ins beside the library and in UCC_COMPONENT_PATH, sorted by name; NULL past the last. */
plugin_t *plugin_at(unsigned index);
plugin_t *plugin_find(const char *name);
/* NULL, with plugin->failure set, if it cannot be loaded. */
const tutti_component_t *plugin_load(plugin_t *plugin);
/* Of libucc.so.1 itself, with no symbolic links. */
const char *plugin_library_path(void);

/* "shm" of "tl/shm". */
static inline const char *plugin_short_name(const plugin_t *plugin)
{
    return plugin->name + sizeof("tl/") - 1;
}

/* Every attribute query starts here: all that follows the leading mask becomes zero. */
void attr_clear(void *attr, size_t bytes);
void component_get_lib_attr(const tutti_component_t *component, tutti_component_lib_attr_t *attr);
/* The context is NULL for a CL. */
ucc_status_t component_get_context_attr(const tutti_component_t *component,
                                        tutti_tl_context_t *context,
                                        tutti_component_context_attr_t *attr);
