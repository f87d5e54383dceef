/* Stands in for the core, so that tests can hold a transport to its interface. */
#ifndef TEST_NET_RIG_H
#define TEST_NET_RIG_H

#include "harness/harness.h"
#include "matching/matching.h"
#include "net/net.h"

#define RIG_GPU ((tutti_memory_t){UCC_MEMORY_TYPE_CUDA, 0}) /* the host's, copied by a stand-in */
#define RIG_STALE_OPERATIONS 1000000 /* from here on, no receive will ever come */

/* One side of a pair. */
typedef struct {
    const tutti_tl_iface_t *tl;
    tutti_tl_context_t *context;
    tutti_tl_endpoint_t *endpoint;
    net_config_t config;
    matching_t matching;
    tutti_peer_t peers[2];
    int rank;
} rig_t;

typedef struct {
    size_t scratch_bytes, gpu_copies, notices, copied, zero_copy;
    char last_failure[128];
} rig_counts_t;

extern rig_counts_t rig_counts;
/* How the stand-in ends its copies; with UCC_INPROGRESS it does not. */
extern ucc_status_t rig_gpu_status;
extern ucc_status_t rig_gpu_alloc_status; /* likewise for allocations */
extern const tutti_services_t rig_services;

/* With the default settings. */
tutti_tl_params_t rig_init(rig_t *rig, const tutti_tl_iface_t *tl, int rank);
size_t rig_address(const rig_t *rig, void *address);
void rig_connect(rig_t *rig, const void *address, size_t bytes);

typedef struct {
    tutti_task_t task;
    tutti_transfer_t transfer;
    unsigned seed;
} message_t;

/* Messages with one operation match in order. The seed gives the contents. */
message_t *rig_send(rig_t *rig, uint64_t operation, size_t bytes, unsigned seed,
                    tutti_memory_t memory);
message_t *rig_recv(rig_t *rig, uint64_t operation, size_t bytes, unsigned seed,
                    tutti_memory_t memory);
/* Checks the contents if it succeeded, and makes any later touch of its buffer a fault. */
ucc_status_t message_end(message_t *message);
void message_cancel(rig_t *rig, message_t *message);

#endif
