/* A device whose memory the host cannot touch, and whose work runs in order but late. */
#include "algorithms/sim.h"
#include "algorithms/walk.h"
#include "plugin/stream.h"

/* A step of the stream: a job, or else a fence. */
struct tutti_mc_fence {
    tutti_list_t link;
    bool done;
    tutti_mc_job_t job;
    tutti_mc_jobs_t how;
};

static tutti_list_t queue = {&queue, &queue};
static size_t n_steps;

static bool on_device(const void *address)
{
    return (uintptr_t)device_flip(address) < (uintptr_t)address;
}

static void *host_view(const void *address)
{
    return on_device(address) ? device_flip(address) : (void *)address;
}

static void step_free(tutti_mc_fence_t *step)
{
    free(step);
    n_steps--;
}

void sim_device_tick(void)
{
    if (tutti_list_is_empty(&queue)) {
        return;
    }
    tutti_mc_fence_t *step = container_of(queue.next, tutti_mc_fence_t, link);
    const tutti_mc_job_t *job = &step->job;
    const tutti_reduction_t *reduction = step->how.reduction;
    tutti_list_remove(&step->link);
    step->done = true;
    if (reduction) {
        reduction->host_kernel(job->targets[0], job->sources, job->n_sources,
                               job->bytes / tutti_datatype_info[reduction->datatype].size,
                               step->how.divisor, reduction);
    } else if (job->n_sources) {
        memcpy(job->targets[0], job->sources[0], job->bytes);
    }
    if (job->n_sources) {
        step_free(step);
    }
}

bool sim_device_is_idle(void)
{
    return n_steps == 0;
}

static tutti_mc_fence_t *enqueue(const tutti_mc_job_t *job)
{
    tutti_mc_fence_t *step = walk_alloc(1, sizeof(*step));
    step->job = *job;
    step->job.targets[0] = host_view(job->targets[0]);
    for (unsigned i = 0; i < job->n_sources; i++) {
        step->job.sources[i] = host_view(job->sources[i]);
    }
    tutti_list_append(&queue, &step->link);
    n_steps++;
    return step;
}

static ucc_status_t stream_own(int device, tutti_mc_stream_t *stream)
{
    *stream = (tutti_mc_stream_t){&queue, device};
    return UCC_OK;
}

static ucc_status_t stream_copy(tutti_mc_stream_t stream, void *dst, const void *src, size_t bytes)
{
    CHECK(on_device(dst) || on_device(src));
    enqueue(&(tutti_mc_job_t){{src}, {dst}, 1, 1, bytes});
    return UCC_OK;
}

static ucc_status_t stream_run(tutti_mc_stream_t stream, const tutti_mc_jobs_t *jobs)
{
    for (tutti_mc_job_t job; jobs->next(jobs->data, &job); sim.n_device_reductions++) {
        CHECK(job.n_targets == 1 && on_device(job.targets[0]));
        for (unsigned i = 0; i < job.n_sources; i++) {
            CHECK(on_device(job.sources[i]));
        }
        enqueue(&job)->how = *jobs;
    }
    return UCC_OK;
}

static ucc_status_t stream_fence(tutti_mc_stream_t stream, bool gate, tutti_mc_fence_t **fence)
{
    *fence = enqueue(&(tutti_mc_job_t){0});
    return UCC_OK;
}

/* The device also works while it is being looked at, or a cancel would wait in vain. */
static ucc_status_t device_test(tutti_mc_fence_t *fence, bool block)
{
    CHECK(!block);
    if (sim_random(4) == 0) {
        sim_device_tick();
    }
    if (!fence->done) {
        return UCC_INPROGRESS;
    }
    step_free(fence);
    return UCC_OK;
}

static ucc_status_t device_try_alloc(tutti_memory_t memory, bool staging, size_t bytes,
                                     void **buffer)
{
    ucc_status_t status = sim_random(3) == 0 ? UCC_INPROGRESS : sim_alloc(bytes, buffer);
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

/* It has none of the calls that block. */
const tutti_mc_iface_t sim_device = {
    .component = {.layer = TUTTI_LAYER_MC, .name = "mc/sim"},
    .free = device_free,
    .test = device_test,
    .streams = &(const tutti_mc_stream_ops_t){.own = stream_own,
                                              .copy = stream_copy,
                                              .run = stream_run,
                                              .fence = stream_fence,
                                              .try_alloc = device_try_alloc},
};
