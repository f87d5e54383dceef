#include "bootstrap/launch.h"

#include "bootstrap/store.h"
#include "utils/log.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

static ucc_status_t read_number(const char *name, uint32_t *number)
{
    const char *text = variable(name);
    char *end;

    if (!text) {
        log_error("%s is not set; a job needs UCC_RANK, UCC_SIZE and UCC_STORE", name);
        return UCC_ERR_INVALID_PARAM;
    }
    long long value = strtoll(text, &end, 10);
    bool has_digits = end != text;
    while (isspace((unsigned char)*end)) {
        end++;
    }
    if (!has_digits || *end || value < 0 || value > CHANNEL_MAX_RANKS) {
        log_error("%s is '%.40s', not a number from 0 to %u", name, text, CHANNEL_MAX_RANKS);
        return UCC_ERR_INVALID_PARAM;
    }
    *number = (uint32_t)value;
    return UCC_OK;
}

static ucc_status_t read_place(const uccx_params_t *params, uint32_t *rank, uint32_t *size)
{
    if (params->mask & UCCX_PARAM_FIELD_RANK) {
        *rank = params->rank;
        *size = params->size;
    } else if (read_number("UCC_RANK", rank) != UCC_OK || read_number("UCC_SIZE", size) != UCC_OK) {
        return UCC_ERR_INVALID_PARAM;
    }
    if (*size > CHANNEL_MAX_RANKS) {
        log_error("a job has at most %u ranks, not %u", CHANNEL_MAX_RANKS, *size);
        return UCC_ERR_INVALID_PARAM;
    }
    if (*rank >= *size) {
        log_error("the rank (UCC_RANK) is %u, and must be below the size (UCC_SIZE), %u", *rank,
                  *size);
        return UCC_ERR_INVALID_PARAM;
    }
    return UCC_OK;
}

static ucc_status_t open_store(const uccx_params_t *params, store_t *store)
{
    const char *path = variable("UCC_STORE"), *job_id = variable("UCC_JOB_ID");

    if (params->mask & UCCX_PARAM_FIELD_STORE) {
        if (!params->store.set || !params->store.get) {
            log_error("the store needs both a set and a get function");
            return UCC_ERR_INVALID_PARAM;
        }
        *store = (store_t){.values = params->store};
        return UCC_OK;
    }
    if (!path) {
        log_error("UCC_STORE is not set; it names a directory that all ranks can write in");
        return UCC_ERR_INVALID_PARAM;
    }
    return store_open_directory(path, job_id ? job_id : "", store);
}

/* Otherwise N ranks would quietly become N jobs. */
static void warn_of_other_launchers(void)
{
    static const char *const sizes[] = {"PMI_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE"};
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        const char *size = variable(sizes[i]);
        if (size && strcmp(size, "1") != 0) {
            log_warn("%s is %.20s, but the launcher offers no PMIx, so this rank is alone; set "
                     "UCC_RANK, UCC_SIZE and UCC_STORE",
                     sizes[i], size);
            return;
        }
    }
}

ucc_status_t launch_open_channel(const uccx_params_t *params, channel_t **channel)
{
    uint32_t rank, size;
    store_t store;

    if (!(params->mask & (UCCX_PARAM_FIELD_RANK | UCCX_PARAM_FIELD_STORE)) &&
        !variable("UCC_RANK") && !variable("UCC_SIZE")) {
        if (variable("PMIX_NAMESPACE")) {
            return channel_open_pmix(channel);
        }
        if (!variable("UCC_STORE")) {
            warn_of_other_launchers();
            return channel_open_alone(channel);
        }
    }
    ucc_status_t status = read_place(params, &rank, &size);
    if (status != UCC_OK) {
        return status;
    }
    if (size == 1) {
        return channel_open_alone(channel);
    }
    status = open_store(params, &store);
    return status == UCC_OK ? channel_open_store(&store, rank, size, channel) : status;
}
