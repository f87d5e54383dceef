/* The settings that every network transport has, and what they lead to for GPU memory. */
#include "net/net.h"

#define ZERO_COPY_AUTO_BYTES (256 * KIB)

static const char *const gpu_direct_choices[] = {"auto", "y", "n", NULL};

const tutti_config_field_t net_config_fields[] = {
    {.name = "GPU_DIRECT",
     .fallback = "auto",
     .doc = "Whether GPU memory goes to the network without staging in host memory; y fails where "
            "it cannot.",
     .type = TUTTI_CONFIG_CHOICE,
     .offset = offsetof(net_config_t, gpu_direct),
     .choices = gpu_direct_choices},
    NIC_SELECT_FIELD(offsetof(net_config_t, nic_select)),
    {.name = "KEEPALIVE",
     .fallback = "y",
     .doc = "Ask a silent peer's kernel, over TCP, whether the peer is alive. Turn it "
            "off where a firewall blocks connections between hosts.",
     .type = TUTTI_CONFIG_BOOL,
     .offset = offsetof(net_config_t, keepalive)},
    {.name = "PACKET_SIZE",
     .fallback = "256K",
     .doc = "The most data that is handed to the network at once.",
     .type = TUTTI_CONFIG_SIZE,
     .offset = offsetof(net_config_t, packet_bytes),
     .least = PACKET_LEAST_BYTES,
     .most = PACKET_MOST_BYTES},
    {.name = "ZERO_COPY_THRESH",
     .fallback = "auto",
     .doc = "From this size on, the receiver reads a message from the sender's memory: auto is "
            "256K on RDMA and never on sockets; inf is never, also for GPU memory.",
     .type = TUTTI_CONFIG_SIZE,
     .offset = offsetof(net_config_t, zero_copy_from)},
    {.name = "HOST_PIECES",
     .fallback = "n",
     .doc = "Send host memory the way that GPU-direct sends GPU memory, to test that path.",
     .type = TUTTI_CONFIG_BOOL,
     .offset = offsetof(net_config_t, host_pieces),
     .flags = TUTTI_CONFIG_HIDDEN},
    {0},
};

net_zero_copy_t net_zero_copy_decide(const net_config_t *config, bool reads, bool rdma)
{
    size_t from = config->zero_copy_from;
    bool automatic = from == TUTTI_CONFIG_SIZE_AUTO;
    if (from == SIZE_MAX) {
        return (net_zero_copy_t){.evidence = "UCC_ZERO_COPY_THRESH=inf"};
    }
    if (automatic && !rdma) {
        return (net_zero_copy_t){.evidence = "the network is not RDMA"};
    }
    if (!reads) {
        return (net_zero_copy_t){.evidence = "the network cannot read a peer's memory"};
    }
    if (automatic && !bulk_survives_fork()) {
        return (net_zero_copy_t){.gpu = true,
                                 .evidence = "before Linux 5.13, fork damages registered memory; "
                                             "set UCC_ZERO_COPY_THRESH if nothing forks"};
    }
    return (net_zero_copy_t){.host = true,
                             .gpu = true,
                             .host_from = automatic ? ZERO_COPY_AUTO_BYTES : size_max(from, 1)};
}

void net_zero_copy_report(net_zero_copy_t decision, FILE *stream)
{
    if (decision.host) {
        fprintf(stream, "Zero-copy: from %zu bytes\n", decision.host_from);
    } else {
        fprintf(stream, "Zero-copy: no (%s)\n", decision.evidence);
    }
}

gpu_decision_t net_gpu_decide(const net_config_t *config, bool takes, bool rdma)
{
    /* Over TCP, a library stages GPU memory itself, and more slowly than we do. */
    takes &=
        config->gpu_direct == GPU_DIRECT_YES || (rdma && config->gpu_direct == GPU_DIRECT_AUTO);
    gpu_abilities_t gpu = takes ? gpu_abilities() : (gpu_abilities_t){0};
    gpu_decision_t decision = gpu_direct_decide(config->gpu_direct, takes, gpu);
    decision.flush = gpu_flush_decide(decision.direct && rdma, gpu);
    return decision;
}

ucc_status_t net_gpu_accept(gpu_decision_t decision)
{
    if (decision.unmet) {
        log_error("UCC_GPU_DIRECT=y cannot be met: %s", decision.evidence);
        return UCC_ERR_NOT_SUPPORTED;
    }
    log_info("GPU memory is %s: %s", decision.direct ? "direct" : "staged", decision.evidence);
    return UCC_OK;
}

void net_gpu_report(const char *question, gpu_decision_t decision, FILE *stream)
{
    fprintf(stream, "%s: %s (%s)\n", question, decision.direct ? "yes" : "no", decision.evidence);
    if (decision.unmet) {
        fprintf(stream, "UCC_GPU_DIRECT=y cannot be met\n");
    }
}
