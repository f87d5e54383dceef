/* A device whose memory the host cannot touch, and whose work runs in order but late. */
#include "algorithms/sim.h"
#include "algorithms/walk.h"

struct tutti_mc_fence {
    tutti_list_t link;
    bool done;
    tutti_mc_reduce_t work; /* a copy has no reduction, and counts bytes */
    const void *sources[TUTTI_REDUCE_MAX_SOURCES];
};

static tutti_list_t queue = {&queue, &queue};
static size_t n_fences;

static bool on_device(const void *address)
{
    return (uintptr_t)device_flip(address) < (uintptr_t)address;
}

static void *host_view(const void *address)
{
    return on_device(address) ? device_flip(address) : (void *)address;
}

void sim_device_tick(void)
{
    if (tutti_list_is_empty(&queue)) {
        return;
    }
    tutti_mc_fence_t *fence = container_of(queue.next, tutti_mc_fence_t, link);
    const tutti_mc_reduce_t *work = &fence->work;
    if (work->reduction) {
        work->reduction->host_kernel(host_view(work->dst), fence->sources, work->n_sources,
                                     work->count, work->divisor, work->reduction);
    } else {
        memcpy(host_view(work->dst), fence->sources[0], work->count);
    }
    tutti_list_remove(&fence->link);
    fence->done = true;
}

bool sim_device_is_idle(void)
{
    return n_fences == 0;
}

static ucc_status_t enqueue(const tutti_mc_reduce_t *work, tutti_mc_fence_t **result)
{
    tutti_mc_fence_t *fence = *result = walk_alloc(1, sizeof(*fence));
    fence->work = *work;
    for (unsigned i = 0; i < work->n_sources; i++) {
        fence->sources[i] = host_view(work->sources[i]);
    }
    tutti_list_append(&queue, &fence->link);
    n_fences++;
    return UCC_OK;
}

static ucc_status_t device_copy(tutti_memory_t memory, void *dst, const void *src, size_t bytes,
                                tutti_mc_fence_t **fence)
{
    CHECK(on_device(dst) || on_device(src));
    return enqueue(
        &(tutti_mc_reduce_t){.dst = dst, .sources = &src, .n_sources = 1, .count = bytes}, fence);
}

static ucc_status_t device_reduce(const tutti_mc_reduce_t *work, tutti_mc_fence_t **fence)
{
    CHECK(on_device(work->dst));
    for (unsigned i = 0; i < work->n_sources; i++) {
        CHECK(on_device(work->sources[i]));
    }
    sim.n_device_reductions++;
    return enqueue(work, fence);
}

static ucc_status_t device_test(tutti_mc_fence_t *fence, bool block)
{
    while (block && !fence->done) {
        sim_device_tick();
    }
    if (!fence->done) {
        return UCC_INPROGRESS;
    }
    free(fence);
    n_fences--;
    return UCC_OK;
}

static ucc_status_t device_alloc(tutti_memory_t memory, bool staging, size_t bytes, void **buffer)
{
    ucc_status_t status = sim_alloc(bytes, buffer);
    if (status == UCC_OK && !staging) {
        *buffer = device_flip(*buffer);
    }
    return status;
}

static void device_free(tutti_memory_t memory, bool staging, size_t bytes, void *buffer)
{
    CHECK(on_device(buffer) != staging);
    sim_free(host_view(buffer), bytes);
}

const tutti_mc_iface_t sim_device = {
    .component = {.layer = TUTTI_LAYER_MC, .name = "mc/sim"},
    .alloc = device_alloc,
    .free = device_free,
    .copy = device_copy,
    .reduce = device_reduce,
    .test = device_test,
};
