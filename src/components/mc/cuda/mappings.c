/* Other processes' memory, kept mapped from one collective to the next until its owner frees it. */
#include "components/mc/cuda/gpu.h"

#include <unistd.h>

#define MAPPINGS_MAX 1024
#define IDLE_BEFORE_ASKING (100 * NS_PER_MS)
/* If its owner cannot be asked: it has ended, or is in another network namespace. */
#define IDLE_BEFORE_DROPPING (500 * NS_PER_MS)

/* The data of the job that imports it. */
struct tutti_mc_mapping {
    tutti_list_t link;
    int device;
    uint64_t process;
    tutti_mc_share_t share;
    unsigned users;
    uint64_t last_used;

    ucc_status_t status; /* the job's results */
    void *base;
    import_t *import;
};

/* The lock is never held during a call to the driver or to another process. */
static struct {
    pthread_mutex_t lock;
    tutti_list_t entries; /* the longest unused first */
    size_t count, bytes;
} cache = {PTHREAD_MUTEX_INITIALIZER, {&cache.entries, &cache.entries}};

static tutti_mc_mapping_t *mapping_at(tutti_list_t *link)
{
    return container_of(link, tutti_mc_mapping_t, link);
}

static void drop_if_idle(tutti_mc_mapping_t *mapping)
{
    if (mapping->users || !background_is_done(mapping)) {
        return;
    }
    if (mapping->status == UCC_OK) {
        release_when_idle(mapping->device, RELEASE_MAPPING, mapping->import, mapping->share.bytes);
    }
    cache.count--;
    cache.bytes -= mapping->share.bytes;
    tutti_list_remove(&mapping->link);
    background_drop(mapping);
}

/* What lay at the addresses of a new allocation has been freed, and only we keep it alive. */
static void drop_replaced(uint64_t process, const tutti_mc_share_t *share)
{
    tutti_list_for_each_safe(link, &cache.entries) {
        const tutti_mc_share_t *old = &mapping_at(link)->share;
        if (mapping_at(link)->process == process && old->id != share->id && !old->is_virtual &&
            old->base < share->base + share->bytes && share->base < old->base + old->bytes) {
            drop_if_idle(mapping_at(link));
        }
    }
}

static void run_import(void *job)
{
    tutti_mc_mapping_t *mapping = job;

    capture_relax();
    mapping->status = share_import(mapping->device, mapping->process, &mapping->share,
                                   &mapping->base, &mapping->import);
}

static tutti_mc_mapping_t *find_or_import(int device, uint64_t process,
                                          const tutti_mc_share_t *share)
{
    for (tutti_list_t *link = cache.entries.prev; link != &cache.entries; link = link->prev) {
        tutti_mc_mapping_t *mapping = mapping_at(link);
        if (mapping->share.id == share->id && mapping->process == process &&
            mapping->device == device) {
            tutti_list_remove(link);
            return mapping;
        }
    }
    drop_replaced(process, share);
    tutti_mc_mapping_t *mapping = background_new(sizeof *mapping);
    if (mapping) {
        *mapping = (tutti_mc_mapping_t){.device = device, .process = process, .share = *share};
        cache.count++;
        cache.bytes += share->bytes;
        background_start(mapping, run_import);
    }
    return mapping;
}

ucc_status_t mapping_try_get(int device, uint64_t process, const tutti_mc_share_t *share,
                             void **base, tutti_mc_mapping_t **result)
{
    ucc_status_t status = UCC_ERR_NO_MEMORY;

    pthread_mutex_lock(&cache.lock);
    tutti_mc_mapping_t *mapping = find_or_import(device, process, share);
    if (mapping) {
        tutti_list_append(&cache.entries, &mapping->link);
        mapping->last_used = clock_coarse();
        status = background_is_done(mapping) ? mapping->status : UCC_INPROGRESS;
    }
    if (status == UCC_OK) {
        mapping->users++;
        *base = mapping->base;
        *result = mapping;
    } else if (mapping && status != UCC_INPROGRESS) {
        drop_if_idle(mapping);
    }
    pthread_mutex_unlock(&cache.lock);
    return status;
}

void mapping_put(tutti_mc_mapping_t *mapping)
{
    pthread_mutex_lock(&cache.lock);
    mapping->users--;
    pthread_mutex_unlock(&cache.lock);
}

void mappings_trim(size_t bytes)
{
    pthread_mutex_lock(&cache.lock);
    tutti_list_for_each_safe(link, &cache.entries) {
        if (cache.count <= MAPPINGS_MAX && cache.bytes <= bytes) {
            break;
        }
        drop_if_idle(mapping_at(link));
    }
    pthread_mutex_unlock(&cache.lock);
}

/* Asks one owner about all of its mappings in the list, and takes them off that. */
static void ask_owner(tutti_mc_mapping_t **idle, size_t count, uint64_t now)
{
    uint64_t process = idle[0]->process;
    int connection = server_connect(&idle[0]->share);
    share_state_t state = SHARE_LIVE;

    for (size_t i = 0; i < count; i++) {
        tutti_mc_mapping_t *mapping = idle[i];
        if (!mapping || mapping->process != process) {
            continue;
        }
        if (connection >= 0 && state != SHARE_UNKNOWN) {
            state = server_ask(connection, &mapping->share, false);
        }
        pthread_mutex_lock(&cache.lock);
        mapping->users--;
        if (connection < 0 ? mapping->last_used + IDLE_BEFORE_DROPPING < now
                           : state == SHARE_FREED) {
            drop_if_idle(mapping);
        }
        pthread_mutex_unlock(&cache.lock);
        idle[i] = NULL;
    }
    if (connection >= 0) {
        close(connection);
    }
}

void mappings_review(void)
{
    tutti_mc_mapping_t *idle[MAPPINGS_MAX];
    uint64_t now = clock_coarse();
    size_t count = 0;

    pthread_mutex_lock(&cache.lock);
    tutti_list_for_each(link, &cache.entries) {
        tutti_mc_mapping_t *mapping = mapping_at(link);
        if (!mapping->users && mapping->last_used + IDLE_BEFORE_ASKING < now &&
            count < MAPPINGS_MAX) {
            mapping->users++;
            idle[count++] = mapping;
        }
    }
    pthread_mutex_unlock(&cache.lock);
    for (size_t i = 0; i < count; i++) {
        if (idle[i]) {
            ask_owner(idle + i, count - i, now);
        }
    }
}
