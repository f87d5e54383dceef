#include "library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* The API shows a setting's value, be it from the environment or a file, only by printing it. */
static bool read_settings(library_t *library, ucc_lib_config_h lib_config)
{
    ucc_context_config_h config;
    char *text = NULL;
    size_t length;

    if (ucc_context_config_read(library->lib, NULL, &config) != UCC_OK) {
        return false;
    }
    FILE *stream = open_memstream(&text, &length);
    if (stream) {
        ucc_lib_config_print(lib_config, stream, NULL, UCC_CONFIG_PRINT_CONFIG);
        ucc_context_config_print(config, stream, NULL, UCC_CONFIG_PRINT_CONFIG);
        fclose(stream);
    }
    ucc_context_config_release(config);
    if (!text) {
        return false;
    }
    library->wants_stats = strstr(text, "UCC_STATS=y\n") != NULL;
    library->is_reproducible = strstr(text, "UCC_REPRODUCIBLE=y\n") != NULL;
    library->has_progress_thread = strstr(text, "UCC_PROGRESS_THREAD=y\n") != NULL;
    char *transports = strstr(text, "UCC_CL_BASIC_TLS=");
    if (transports) {
        transports = strchr(transports, '=') + 1;
        transports[strcspn(transports, "\n")] = '\0';
        library->transports_are_chosen = strcasecmp(transports, "all") != 0;
        library->names_tl_mpi = transports[0] != '^' && strcasestr(transports, "mpi");
    }
    free(text);
    return true;
}

/* The installed tl/mpi may be for another family, so each interposer has one linked in. */
static void offer_own_tl_mpi(void)
{
    Dl_info interposer;

    if (dladdr(mpi_next, &interposer)) {
        uccx_add_component("tl/mpi", interposer.dli_fname);
    }
}

bool library_open(library_t *library, ucc_thread_mode_t thread_mode)
{
    ucc_lib_params_t params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = thread_mode};
    ucc_lib_config_h config;

    offer_own_tl_mpi();
    if (ucc_lib_config_read(NULL, NULL, &config) != UCC_OK) {
        return false;
    }
    bool opened = ucc_init(&params, config, &library->lib) == UCC_OK;
    opened = opened && read_settings(library, config);
    ucc_lib_config_release(config);
    return opened;
}

ucc_context_h library_new_context(const library_t *library, const ucc_oob_coll_t *channel,
                                  const char *transports)
{
    ucc_context_params_t params = {.mask = channel ? UCC_CONTEXT_PARAM_FIELD_OOB : 0};
    ucc_context_config_h config;
    ucc_context_h context = NULL;

    if (ucc_context_config_read(library->lib, NULL, &config) != UCC_OK) {
        return NULL;
    }
    if (channel) {
        params.oob = *channel;
    }
    if (transports) {
        ucc_context_config_modify(config, "all", "TLS", transports);
    }
    ucc_status_t status = ucc_context_create(library->lib, &params, config, &context);
    ucc_context_config_release(config);
    return status == UCC_OK ? context : NULL;
}

uint64_t library_host_id(void)
{
    char name[MPI_MAX_PROCESSOR_NAME];
    uint64_t id = 0;
    int length = 0;

    PMPI_Get_processor_name(name, &length);
    for (int i = 0; i < length; i++) {
        id = hash_mix(id, name[i]);
    }
    return id;
}
