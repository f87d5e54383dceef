#include "net/gpu_policy.h"

#include <stdlib.h>
#include <string.h>

static gpu_decision_t staged(gpu_direct_setting_t setting, const char *evidence)
{
    return (gpu_decision_t){.unmet = setting == GPU_DIRECT_YES, .evidence = evidence};
}

gpu_decision_t gpu_direct_decide(gpu_direct_setting_t setting, bool network_takes_gpu_memory,
                                 gpu_abilities_t gpu)
{
    if (setting == GPU_DIRECT_NO) {
        return staged(setting, "UCC_GPU_DIRECT=n");
    }
    if (!network_takes_gpu_memory) {
        return staged(setting, "the network does not take GPU memory");
    }
    if (!gpu.present) {
        return staged(setting, "there is no CUDA device");
    }
    if (!gpu.rdma && !gpu.dmabuf) {
        return staged(setting, "the GPU has neither GPUDirect RDMA nor dma-buf");
    }
    return (gpu_decision_t){
        .direct = true,
        .dmabuf = gpu.dmabuf,
        .evidence = gpu.dmabuf ? "the network takes GPU memory, and the GPU has dma-buf"
                               : "the network takes GPU memory, and the GPU has GPUDirect RDMA"};
}

gpu_decision_t gpu_direct_confirm(gpu_direct_setting_t setting, gpu_decision_t decision,
                                  bool endpoint_agreed)
{
    return !decision.direct || endpoint_agreed
               ? decision
               : staged(setting, "the provider refuses FI_OPT_CUDA_API_PERMITTED=false, so it has "
                                 "no GPU-direct path on this machine");
}

static bool is_nonzero_number(const char *text)
{
    char *end;
    return text && strtol(text, &end, 10) != 0 && end[strspn(end, " \t\r\n")] == '\0';
}

gpu_decision_t gpu_aware_decide(gpu_direct_setting_t setting, mpi_evidence_t evidence)
{
    if (setting == GPU_DIRECT_NO) {
        return staged(setting, "UCC_GPU_DIRECT=n");
    }
    if (evidence.compiled_aware && evidence.query_says_aware) {
        return (gpu_decision_t){.direct = true, .evidence = "MPIX_Query_cuda_support() says so"};
    }
    if (is_nonzero_number(evidence.mpich_support)) {
        return (gpu_decision_t){.direct = true, .evidence = "MPICH_GPU_SUPPORT_ENABLED is set"};
    }
    if (evidence.mpich_support) {
        return staged(setting, "MPICH_GPU_SUPPORT_ENABLED is 0 or not a number");
    }
    return staged(setting, evidence.compiled_aware
                               ? "MPIX_Query_cuda_support() says no, or MPI is not running"
                               : "neither MPIX_CUDA_AWARE_SUPPORT nor MPICH_GPU_SUPPORT_ENABLED");
}

gpu_flush_t gpu_flush_decide(bool nic_writes_gpu_memory, gpu_abilities_t gpu)
{
    if (!nic_writes_gpu_memory || gpu.orders_writes) {
        return GPU_FLUSH_NONE;
    }
    return gpu.flush_from_host ? GPU_FLUSH_HOST : GPU_FLUSH_BY_COPY;
}
