/* Finds out how the job was started. */
#include "bootstrap/store.h"
#include "plugin/hash.h"
#include "settings/log_writer.h"
#include "utils/ascii.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* The variables in which a launcher gives a process its place, and names the launch. */
typedef struct {
    const char *rank, *size, *id[3];
} launcher_t;

/* One that may run inside another comes before it. */
static const launcher_t launchers[] = {
    {"UCC_RANK", "UCC_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE"}},
    {"RANK", "WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
};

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
        return log_invalid("%s is not set; a job needs UCC_RANK, UCC_SIZE and UCC_STORE", name);
    }
    long long value = strtoll(text, &end, 10);
    bool has_digits = end != text;
    while (ascii_is_space(*end)) {
        end++;
    }
    if (!has_digits || *end || value < 0 || value > CHANNEL_MAX_RANKS) {
        return log_invalid("%s is '%.40s', not a number from 0 to %u", name, text,
                           CHANNEL_MAX_RANKS);
    }
    *number = (uint32_t)value;
    return UCC_OK;
}

/* NULL if nothing has started this process as one of several. */
static const launcher_t *find_launcher(void)
{
    if (variable("UCC_RANK") || variable("UCC_SIZE")) {
        return &launchers[0];
    }
    /* Job scripts often export a size alone, so one that comes with a rank counts first. */
    for (int needs_rank = 1; needs_rank >= 0; needs_rank--) {
        for (size_t i = 1; i < ARRAY_LENGTH(launchers); i++) {
            const char *size = variable(launchers[i].size);
            if (size && (!needs_rank || variable(launchers[i].rank))) {
                return strcmp(size, "1") == 0 ? NULL : &launchers[i];
            }
        }
    }
    return NULL;
}

static ucc_status_t read_place(const uccx_params_t *params, const launcher_t *launcher,
                               uint32_t *rank, uint32_t *size)
{
    if (params->mask & UCCX_PARAM_FIELD_RANK) {
        *rank = params->rank;
        *size = params->size;
    } else if (read_number(launcher->rank, rank) != UCC_OK ||
               read_number(launcher->size, size) != UCC_OK) {
        return UCC_ERR_INVALID_PARAM;
    }
    if (*size > CHANNEL_MAX_RANKS) {
        return log_invalid("a job has at most %u ranks, not %u", CHANNEL_MAX_RANKS, *size);
    }
    if (*rank >= *size) {
        return log_invalid("the rank (%s) is %u, and must be below the size (%s), %u",
                           launcher->rank, *rank, launcher->size, *size);
    }
    return UCC_OK;
}

/* The id that a launcher gave to this launch, if it started the whole job; or else 0. */
static uint64_t launch_id(uint32_t size)
{
    for (const launcher_t *by = launchers; by < launchers + ARRAY_LENGTH(launchers); by++) {
        const char *started = variable(by->size);
        if (by->id[0] && variable(by->id[0]) && started && strtoul(started, NULL, 10) == size) {
            uint64_t id = 0;
            for (size_t i = 0; i < ARRAY_LENGTH(by->id) && by->id[i] && variable(by->id[i]); i++) {
                id = tutti_hash_text(id, variable(by->id[i]));
            }
            return id;
        }
    }
    return 0;
}

static ucc_status_t open_directory(const char *path, uint32_t size, store_t *store)
{
    const char *job_id = variable("UCC_JOB_ID"), *made_by_ucc_run = variable("TUTTI_RUN_STORE");
    bool is_new = made_by_ucc_run && strcmp(made_by_ucc_run, path) == 0;
    uint64_t launch = is_new ? 0 : launch_id(size);

    ucc_status_t status =
        store_open_directory(path, job_id ? tutti_hash_text(launch, job_id) : launch, size, store);
    store->has_one_launch = is_new || launch != 0;
    return status;
}

/* NULL stands for the directory. */
static ucc_status_t check_store(const uccx_store_t *values)
{
    if (values && (!values->set || !values->get)) {
        return log_invalid("the store needs both a set and a get function");
    }
    if (!values && !variable("UCC_STORE")) {
        return log_invalid(
            "UCC_STORE is not set; it names a directory that all ranks can write in");
    }
    return UCC_OK;
}

static ucc_status_t open_store(const uccx_params_t *params, uint32_t size, store_t *store)
{
    const uccx_store_t *values = params->mask & UCCX_PARAM_FIELD_STORE ? &params->store : NULL;
    ucc_status_t status = check_store(values);

    *store = (store_t){.values = values ? *values : (uccx_store_t){0}};
    return status || values ? status : open_directory(variable("UCC_STORE"), size, store);
}

/* Otherwise N ranks would quietly become N jobs. */
static ucc_status_t start_without_store(const launcher_t *launcher, channel_t **channel)
{
    const char *tasks = variable("SLURM_STEP_NUM_TASKS");

    if (launcher && tasks && strcmp(tasks, "1") != 0) {
        return log_invalid(
            "srun started %.20s tasks without PMIx, so they cannot meet: use srun --mpi=pmix, "
            "or set UCC_STORE to a directory that all of them can write in "
            "(or UCC_RANK=0 UCC_SIZE=1 to run each alone)",
            tasks);
    }
    if (launcher) {
        log_warn("%s is %.20s, but the launcher offers no PMIx, so this rank is alone; set "
                 "UCC_STORE to a directory that all ranks can write in",
                 launcher->size, variable(launcher->size));
    }
    return channel_open_alone(channel);
}

ucc_status_t launch_open_channel(const uccx_params_t *params, channel_t **channel)
{
    const launcher_t *launcher = find_launcher();
    uint32_t rank, size;
    store_t store;

    if (!(params->mask & (UCCX_PARAM_FIELD_RANK | UCCX_PARAM_FIELD_STORE)) &&
        launcher != &launchers[0]) {
        if (variable("PMIX_NAMESPACE")) {
            return channel_open_pmix(channel);
        }
        if (!variable("UCC_STORE")) {
            return start_without_store(launcher, channel);
        }
    }
    ucc_status_t status = read_place(params, launcher ? launcher : &launchers[0], &rank, &size);
    if (status != UCC_OK) {
        return status;
    }
    if (size == 1) {
        return channel_open_alone(channel);
    }
    status = open_store(params, size, &store);
    return status == UCC_OK ? channel_open_store(&store, rank, size, channel) : status;
}

/* ---- Joining ---- */

ucc_status_t launch_asks_to_join(const uccx_params_t *params, bool *joins)
{
    const char *text = variable("UCC_JOIN");

    *joins = false;
    if (!text || params->mask & (UCCX_PARAM_FIELD_RANK | UCCX_PARAM_FIELD_STORE)) {
        return UCC_OK;
    }
    *joins = strcmp(text, "y") == 0;
    return *joins || strcmp(text, "n") == 0 ? UCC_OK
                                            : log_invalid("UCC_JOIN is '%.40s', not y or n", text);
}

ucc_status_t launch_read_seat(const uccx_params_t *params, uint32_t *seat)
{
    if (!(params->mask & UCCX_PARAM_FIELD_RANK)) {
        return read_number("UCC_RANK", seat);
    }
    *seat = params->rank;
    return *seat < CHANNEL_MAX_RANKS
               ? UCC_OK
               : log_invalid("the rank is %u, and must be below %u", *seat, CHANNEL_MAX_RANKS);
}

/* A newcomer is of another launch than the members, so only UCC_JOB_ID names the job. */
ucc_status_t launch_open_join_store(const uccx_store_t *values, store_t *store)
{
    const char *job_id = variable("UCC_JOB_ID");
    uint64_t id = tutti_hash_text(tutti_hash_text(0, "join"), job_id ? job_id : "");
    ucc_status_t status = check_store(values);

    *store = (store_t){.values = values ? *values : (uccx_store_t){0}};
    return status || values ? status : store_open_directory(variable("UCC_STORE"), id, 0, store);
}

/* -1 if it cannot, or if no ucc_run replaces ranks. */
static int lock_run_store(int operation)
{
    const char *path = variable("UCC_JOIN") ? variable("TUTTI_RUN_STORE") : NULL;
    int fd = path ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, operation)) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

int launch_hold_job(void)
{
    return lock_run_store(LOCK_SH);
}

bool launch_job_has_ended(void)
{
    int fd = lock_run_store(LOCK_EX | LOCK_NB);
    return fd >= 0 && close(fd) == 0;
}
