/* What passes between contexts beside messages: notices, and wake-ups. */
#include "components/tl/shm/channel.h"
#include "utils/clock.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

bool shm_notify(tutti_tl_endpoint_t *tl_endpoint, const void *notice, size_t bytes)
{
    shm_endpoint_t *endpoint = (shm_endpoint_t *)tl_endpoint;

    if (!endpoint->in && !shm_endpoint_open(endpoint)) {
        return false;
    }
    shm_channel_t *channel = endpoint->out;
    uint32_t written = atomic_load(&channel->notices_written);

    /* Questions are short and repeated; they must leave room for the report of a failure. */
    unsigned room = bytes < TUTTI_NOTICE_MAX_BYTES / 2 ? SHM_NOTICES / 2 : SHM_NOTICES;

    if (written - atomic_load(&channel->notices_read) >= room) {
        return false;
    }
    channel->notices[written % SHM_NOTICES].bytes = (uint32_t)bytes;
    memcpy(channel->notices[written % SHM_NOTICES].data, notice, bytes);
    atomic_store(&channel->notices_written, written + 1);
    atomic_fetch_add(&endpoint->header->doorbell, 1);
    shm_wake_owner(endpoint->header);
    return true;
}

static void read_notices(shm_endpoint_t *endpoint)
{
    shm_channel_t *channel = endpoint->in;
    uint32_t read = atomic_load(&channel->notices_read);

    for (unsigned i = 0; i < SHM_NOTICES && read != atomic_load(&channel->notices_written); i++) {
        const shm_notice_t *notice = &channel->notices[read % SHM_NOTICES];
        tutti_services->notice_deliver(shm_context_of(endpoint)->core, notice->data,
                                       size_min(notice->bytes, TUTTI_NOTICE_MAX_BYTES));
        atomic_store(&channel->notices_read, ++read);
    }
}

void shm_poll_notices(tutti_tl_context_t *tl)
{
    shm_context_t *context = (shm_context_t *)tl;
    uint32_t doorbell = atomic_load_explicit(&context->header->doorbell, memory_order_acquire);

    if (doorbell != context->doorbell_seen) {
        context->doorbell_seen = doorbell;
        shm_open_awaited(context);
        tutti_list_for_each(link, &context->endpoints) {
            read_notices(container_of(link, shm_endpoint_t, link));
        }
    }
}

/* The fences here and in shm_arm see to it that either the sleeper or the waker sees the other. */
void shm_wake_owner(shm_header_t *header)
{
    atomic_thread_fence(memory_order_seq_cst);
    uint32_t word = atomic_load_explicit(&header->futex, memory_order_relaxed);
    if (word & 1 && atomic_compare_exchange_strong(&header->futex, &word, word + 1)) {
        syscall(SYS_futex, &header->futex, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}

bool shm_arm(tutti_tl_context_t *tl, uint64_t *ticket)
{
    *ticket = atomic_fetch_or(&((shm_context_t *)tl)->header->futex, 1) | 1;
    atomic_thread_fence(memory_order_seq_cst);
    return true;
}

void shm_wait(tutti_tl_context_t *tl, uint64_t ticket, uint64_t nanoseconds)
{
    struct timespec span = clock_timespec(nanoseconds);

    syscall(SYS_futex, &((shm_context_t *)tl)->header->futex, FUTEX_WAIT, (uint32_t)ticket, &span,
            NULL, 0);
}

void shm_wake(tutti_tl_context_t *tl)
{
    shm_wake_owner(((shm_context_t *)tl)->header);
}

bool shm_shares_cpu(tutti_tl_endpoint_t *tl_endpoint)
{
    const shm_endpoint_t *endpoint = (const shm_endpoint_t *)tl_endpoint;
    shm_header_t *own = shm_context_of(endpoint)->header;
    int cpu = sched_getcpu() + 1;

    if (atomic_load_explicit(&own->cpu, memory_order_relaxed) != cpu) {
        atomic_store_explicit(&own->cpu, cpu, memory_order_relaxed);
    }
    return atomic_load_explicit(&endpoint->header->cpu, memory_order_relaxed) == cpu;
}
