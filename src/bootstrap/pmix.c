/*
 * A channel over the launcher's PMIx server: put, fence, get. libpmix is loaded on first use, so
 * that other programs need none, and an MPI program shares the copy that it has already.
 */
#include "bootstrap/channel.h"

#if HAVE_PMIX

#include "utils/clock.h"

#include <dlfcn.h>
#include <pmix.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PMIX_LIBRARY "libpmix.so.2"
#define PMIX_FUNCTIONS(X) X(Init) X(Finalize) X(Put) X(Commit) X(Fence_nb) X(Get) X(Error_string)
#define FENCE_PENDING 1

/* A process connects once: the server takes a client that has finalized for finished. */
static struct {
#define DECLARE(name) __typeof__(PMIx_##name) *(name);
    PMIX_FUNCTIONS(DECLARE)
    pthread_once_t once;
    pid_t connected_pid;
    pmix_proc_t self;
    uint32_t size;
    atomic_bool in_use;
    unsigned round;
    atomic_int fence_status;
    /* For the one start-up that has it in use. */
    channel_t channel;
    bool others_know; /* of the failure */
    char key[32];
} pmix = {.once = PTHREAD_ONCE_INIT};

static pmix_info_t info_flag(const char *key)
{
    pmix_info_t info = {.value = {.type = PMIX_BOOL, .data.flag = true}};
    snprintf(info.key, sizeof info.key, "%s", key);
    return info;
}

static pmix_status_t get_value(pmix_rank_t rank, const char *key, const pmix_info_t *info,
                               pmix_value_t **value)
{
    pmix_proc_t peer = pmix.self;
    peer.rank = rank;
    return pmix.Get(&peer, key, info, info ? 1 : 0, value);
}

static void release_value(pmix_value_t *value)
{
    if (value->type == PMIX_BYTE_OBJECT) {
        free(value->data.bo.bytes);
    }
    free(value);
}

static void disconnect(void)
{
    if (pmix.connected_pid == getpid()) {
        pmix.Finalize(NULL, 0);
    }
}

static void connect_once(void)
{
    void *library = dlopen(PMIX_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
    bool loaded = library != NULL;
#define LOAD(name) loaded = loaded && (pmix.name = dlsym(library, "PMIx_" #name));
    PMIX_FUNCTIONS(LOAD)
    if (!loaded) {
        log_error("the launcher offers PMIx, but its library does not load: %s", dlerror());
        return;
    }
    pmix_value_t *size;
    pmix_status_t result = pmix.Init(&pmix.self, NULL, 0);
    if (result == PMIX_SUCCESS) {
        pmix.connected_pid = getpid();
        atexit(disconnect);
        result = get_value(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, NULL, &size);
    }
    if (result != PMIX_SUCCESS) {
        log_error("cannot reach the launcher's PMIx server: %s", pmix.Error_string(result));
        return;
    }
    pmix.size = size->type == PMIX_UINT32 ? size->data.uint32 : 0;
    release_value(size);
}

static ucc_status_t call_failed(channel_t *channel, const char *call, pmix_status_t result)
{
    return channel_fail(channel, UCC_ERR_NO_RESOURCE, "%s failed on rank %u: %s", call,
                        channel->rank, pmix.Error_string(result));
}

static void fence_ended(pmix_status_t result, void *unused)
{
    atomic_store(&pmix.fence_status, result);
}

/* The server answers from what it has, which for ranks on other hosts may be nothing yet. */
static bool has_published(channel_t *channel, uint32_t rank)
{
    pmix_info_t immediate = info_flag(PMIX_IMMEDIATE);
    pmix_value_t *value;
    if (get_value(rank, pmix.key, &immediate, &value) != PMIX_SUCCESS) {
        return false;
    }
    release_value(value);
    return true;
}

static ucc_status_t fence(channel_t *channel)
{
    static pmix_info_t collect; /* read until the fence ends, which may be after we give up */
    uint64_t start = clock_now();

    collect = info_flag(PMIX_COLLECT_DATA);
    atomic_store(&pmix.fence_status, FENCE_PENDING);
    pmix_status_t result = pmix.Fence_nb(NULL, 0, &collect, 1, fence_ended, NULL);
    if (result != PMIX_SUCCESS) {
        fence_ended(result == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : result, NULL);
    }
    while ((result = atomic_load(&pmix.fence_status)) == FENCE_PENDING) {
        if (clock_now() >= channel->deadline) {
            return channel_time_out(channel, "never came, as far as this host knows",
                                    has_published);
        }
        channel_nap(start);
    }
    return result == PMIX_SUCCESS ? UCC_OK : call_failed(channel, "PMIx_Fence", result);
}

/* A value is a status, and then the caller's bytes or the text of a failure. */
static ucc_status_t publish(channel_t *channel, const void *bytes, size_t size)
{
    const int32_t *status = &channel->failure.status;
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT};

    value.data.bo.size = sizeof *status + size;
    value.data.bo.bytes = malloc(value.data.bo.size);
    if (!value.data.bo.bytes) {
        return UCC_ERR_NO_MEMORY;
    }
    memcpy(value.data.bo.bytes, status, sizeof *status);
    memcpy(value.data.bo.bytes + sizeof *status, bytes, size);
    snprintf(pmix.key, sizeof pmix.key, "tutti.%u", pmix.round++);
    pmix_status_t result = pmix.Put(PMIX_GLOBAL, pmix.key, &value);
    free(value.data.bo.bytes);
    if (result != PMIX_SUCCESS || (result = pmix.Commit()) != PMIX_SUCCESS) {
        return call_failed(channel, "PMIx_Put", result);
    }
    return fence(channel);
}

static ucc_status_t take(channel_t *channel, uint32_t rank, void *bytes, size_t size)
{
    start_failure_t failure = {0};
    pmix_value_t *value;

    pmix_status_t result = get_value(rank, pmix.key, NULL, &value);
    if (result != PMIX_SUCCESS) {
        return call_failed(channel, "PMIx_Get", result);
    }
    size_t found = value->type == PMIX_BYTE_OBJECT ? value->data.bo.size : 0;
    if (found > 0) {
        memcpy(&failure, value->data.bo.bytes, size_min(found, sizeof failure));
    }
    if (failure.status != UCC_OK) {
        pmix.others_know = true;
        channel_adopt_failure(channel, rank, &failure);
    } else if (found != sizeof failure.status + size) {
        pmix.others_know = true;
        channel_fail(channel, UCC_ERR_INVALID_PARAM,
                     "rank %u published %zu bytes, where rank %u expects %zu", rank, found,
                     channel->rank, sizeof failure.status + size);
    } else {
        memcpy(bytes, value->data.bo.bytes + sizeof failure.status, size);
    }
    release_value(value);
    return channel->failure.status;
}

static ucc_status_t pmix_allgather(channel_t *channel, const void *own, void *all, size_t size)
{
    ucc_status_t status = publish(channel, own, size);
    for (uint32_t rank = 0; rank < channel->size && status == UCC_OK; rank++) {
        status = take(channel, rank, (char *)all + rank * size, size);
    }
    return status;
}

static ucc_status_t pmix_finish(channel_t *channel)
{
    char nothing = 0;
    return pmix_allgather(channel, &nothing, &nothing, 0);
}

static void pmix_close(channel_t *channel)
{
    if (channel->failure.status != UCC_OK && !pmix.others_know &&
        atomic_load(&pmix.fence_status) == PMIX_SUCCESS) {
        channel->deadline = clock_after(clock_now(), CHANNEL_LEAVE_SECONDS);
        publish(channel, channel->failure.text, sizeof channel->failure.text);
    }
    atomic_store(&pmix.in_use, false);
}

ucc_status_t channel_open_pmix(channel_t **channel)
{
    static const channel_ops_t ops = {NULL, pmix_allgather, pmix_finish, pmix_close};

    pthread_once(&pmix.once, connect_once);
    if (pmix.connected_pid != getpid() || pmix.self.rank >= pmix.size) {
        return UCC_ERR_NO_RESOURCE;
    }
    if (atomic_load(&pmix.fence_status) == FENCE_PENDING || atomic_exchange(&pmix.in_use, true)) {
        log_error("an earlier start-up over PMIx has not ended");
        return UCC_ERR_NO_RESOURCE;
    }
    pmix.channel = (channel_t){.ops = &ops, .rank = pmix.self.rank, .size = pmix.size};
    pmix.others_know = false;
    *channel = &pmix.channel;
    return UCC_OK;
}

#else

ucc_status_t channel_open_pmix(channel_t **channel)
{
    log_error("the launcher offers PMIx, but this library was built without it; set UCC_RANK, "
              "UCC_SIZE and UCC_STORE");
    return UCC_ERR_NOT_SUPPORTED;
}

#endif
