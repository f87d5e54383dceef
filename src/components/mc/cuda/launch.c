/* Packs jobs into as few kernel launches as their parameter has room for. */
#include "components/mc/cuda/launch.h"

#include "components/mc/cuda/gpu.h"

_Static_assert(TUTTI_REDUCE_MAX_SOURCES + TUTTI_MC_MAX_TARGETS <= LAUNCH_MAX_POINTERS,
               "any job must fit");

#define BLOCK_BYTES ((size_t)LAUNCH_THREADS * LAUNCH_PACK_BYTES)

typedef struct {
    launch_t parameter;
    const gpu_kernel_t *kernel;
    CUfunction before; /* optional: one thread of it runs first */
    tutti_mc_stream_t stream;
    unsigned columns, rows;
} launch_call_t;

typedef struct {
    launch_call_t call;
    unsigned n_jobs, n_pointers;
    size_t longest, total;
} batch_t;

static _Atomic uint64_t n_launches;

static ucc_status_t launch_now(void *arguments)
{
    launch_call_t *call = arguments;
    void *parameters[] = {&call->parameter};
    ucc_status_t status = call->before ? DRIVER(cuLaunchKernel, call->before, 1, 1, 1, 1, 1, 1, 0,
                                                call->stream.handle, parameters, NULL)
                                       : UCC_OK;

    return status == UCC_OK
               ? DRIVER(cuLaunchKernel, call->kernel->function, call->columns, call->rows, 1,
                        LAUNCH_THREADS, 1, 1, 0, call->stream.handle, parameters, NULL)
               : status;
}

static ucc_status_t batch_flush(batch_t *batch)
{
    launch_call_t *call = &batch->call;

    if (batch->n_jobs == 0) {
        return UCC_OK;
    }
    /* Each job gets blocks for its share of the bytes; a short one leaves some idle. */
    double share = (double)batch->longest / (double)batch->total;
    size_t most = size_max(1, (size_t)(call->kernel->max_blocks * share + 0.01));

    call->columns = size_min(size_div_up(batch->longest, BLOCK_BYTES), most);
    call->rows = batch->n_jobs;
    call->parameter.number = atomic_fetch_add(&n_launches, 1) + 1;
    batch->n_jobs = batch->n_pointers = 0;
    batch->longest = batch->total = 0;
    return submit(call->stream, launch_now, call, sizeof *call);
}

static ucc_status_t batch_add(batch_t *batch, const tutti_mc_job_t *job, size_t offset,
                              size_t bytes)
{
    unsigned n_pointers = job->n_sources + job->n_targets;

    if (bytes == 0) {
        return UCC_OK;
    }
    if (batch->n_jobs == LAUNCH_MAX_JOBS || batch->n_pointers + n_pointers > LAUNCH_MAX_POINTERS) {
        ucc_status_t status = batch_flush(batch);
        if (status != UCC_OK) {
            return status;
        }
    }
    char **pointers = batch->call.parameter.pointers + batch->n_pointers;
    uintptr_t all_bits = 0;
    for (unsigned i = 0; i < n_pointers; i++) {
        const void *base = i < job->n_sources ? job->sources[i] : job->targets[i - job->n_sources];
        pointers[i] = (char *)base + offset;
        all_bits |= (uintptr_t)pointers[i];
    }
    batch->call.parameter.jobs[batch->n_jobs++] =
        (launch_job_t){bytes, batch->n_pointers, job->n_sources, job->n_targets,
                       all_bits % LAUNCH_PACK_BYTES == 0};
    batch->n_pointers += n_pointers;
    batch->longest = size_max(batch->longest, bytes);
    batch->total += bytes;
    return UCC_OK;
}

/* Buffers are often equally misaligned, and then a short first job aligns the rest. */
static size_t job_head_bytes(const tutti_mc_job_t *job, size_t element_size)
{
    size_t head = -(uintptr_t)job->targets[0] % LAUNCH_PACK_BYTES;
    return job->bytes > BLOCK_BYTES && head % element_size == 0 ? head : 0;
}

ucc_status_t launch_jobs(tutti_mc_stream_t stream, const tutti_mc_jobs_t *jobs)
{
    ucc_status_t status = gpu_enter(stream.device);
    if (status != UCC_OK) {
        return status;
    }
    const gpu_t *gpu = &gpus[stream.device];
    const tutti_reduction_t *reduction = jobs->reduction;
    batch_t batch = {{.parameter = {.veto = (const volatile uint32_t *)jobs->veto},
                      .kernel = &gpu->copy,
                      .before = stream.capture && jobs->veto ? gpu->forget_veto.function : NULL,
                      .stream = stream}};
    size_t element_size = 1;
    tutti_mc_job_t job;

    if (reduction) {
        batch.call.kernel = &gpu->reductions[reduction->datatype];
        batch.call.parameter.op = reduction->op == UCC_OP_AVG ? UCC_OP_SUM : reduction->op;
        batch.call.parameter.divisor = jobs->divisor;
        element_size = tutti_datatype_info[reduction->datatype].size;
    }
    while (status == UCC_OK && jobs->next(jobs->data, &job)) {
        size_t head = job_head_bytes(&job, element_size);
        status = batch_add(&batch, &job, 0, head);
        if (status == UCC_OK) {
            status = batch_add(&batch, &job, head, job.bytes - head);
        }
    }
    if (status == UCC_OK) {
        status = batch_flush(&batch);
    }
    gpu_leave();
    return status;
}
