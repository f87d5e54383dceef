/* The calls on libraries. */
#include "core/lib.h"

ucc_status_t ucc_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucc_lib_params_t *params, ucc_lib_config_h config,
                              ucc_lib_h *lib_p)
{
    uint64_t mask = params ? params->mask : 0;

    if (!lib_p || (mask & UCC_LIB_PARAM_FIELD_THREAD_MODE &&
                   (unsigned)params->thread_mode > UCC_THREAD_MULTIPLE)) {
        return log_invalid("ucc_init: %s",
                           lib_p ? "thread_mode is not a thread mode" : "lib_p is NULL");
    }
    lib_t *lib = calloc(1, sizeof *lib);
    if (!lib) {
        return UCC_ERR_NO_MEMORY;
    }
    lib->thread_mode =
        mask & UCC_LIB_PARAM_FIELD_THREAD_MODE ? params->thread_mode : UCC_THREAD_SINGLE;
    lib->sync_type =
        mask & UCC_LIB_PARAM_FIELD_SYNC_TYPE ? params->sync_type : UCC_NO_SYNC_COLLECTIVES;
    lib->references = 1;

    ucc_status_t status = config ? settings_clone(config, &lib->settings)
                                 : settings_read(NULL, NULL, NULL, &lib->settings);
    if (status != UCC_OK || (status = memory_open(lib->settings)) != UCC_OK) {
        settings_release(lib->settings);
        free(lib);
        return status;
    }
    if (api_major_version != UCC_API_MAJOR || api_minor_version > UCC_API_MINOR) {
        log_warn("the program was built for UCC %u.%u, and this library implements %s",
                 api_major_version, api_minor_version, UCC_VERSION_STRING);
    }
    log_info("Tutti %s (UCC %s) from %s", PACKAGE_VERSION, UCC_VERSION_STRING,
             plugin_library_path());
    *lib_p = lib;
    return UCC_OK;
}

ucc_status_t ucc_finalize(ucc_lib_h lib_p)
{
    if (!lib_p) {
        return log_invalid("ucc_finalize: the library handle is NULL");
    }
    lib_drop(lib_p);
    return UCC_OK;
}

static uint64_t supported_reductions(void)
{
    uint64_t ops = 0;

    for (unsigned datatype = 0; datatype < TUTTI_DATATYPE_COUNT; datatype++) {
        for (unsigned op = 0; op < UCC_OP_LAST; op++) {
            ops |= memory_registry.host_kernels[datatype][op] ? UCC_BIT(op) : 0;
        }
    }
    return ops;
}

ucc_status_t ucc_lib_get_attr(ucc_lib_h lib_p, ucc_lib_attr_t *lib_attr)
{
    if (!lib_p || !lib_attr) {
        return log_invalid("ucc_lib_get_attr: %s is NULL",
                           lib_p ? "lib_attr" : "the library handle");
    }
    attr_clear(lib_attr, sizeof *lib_attr);
    if (lib_attr->mask & UCC_LIB_ATTR_FIELD_THREAD_MODE) {
        lib_attr->thread_mode = lib_p->thread_mode;
    }
    if (lib_attr->mask & UCC_LIB_ATTR_FIELD_COLL_TYPES) {
        lib_attr->coll_types = TUTTI_COLLS_ALL;
    }
    if (lib_attr->mask & UCC_LIB_ATTR_FIELD_REDUCTION_TYPES) {
        lib_attr->reduction_types = supported_reductions();
    }
    if (lib_attr->mask & UCC_LIB_ATTR_FIELD_SYNC_TYPE) {
        lib_attr->sync_type = lib_p->sync_type;
    }
    return UCC_OK;
}
