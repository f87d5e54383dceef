#include "components/tl/shm/shm.h"

static const tutti_config_field_t fields[] = {
    {.name = "BOUNCE_SIZE",
     .fallback = "auto",
     .doc = "The largest pieces that large messages pass through shared memory in. Each rank "
            "has 64 such bounce buffers. With auto it follows the size of the L2 cache, and the "
            "number of helper threads.",
     .type = TUTTI_CONFIG_SIZE,
     .offset = offsetof(shm_config_t, bounce_bytes),
     .least = SHM_RING_PIECE,
     .most = 4 * MIB},
    {.name = "WINDOW",
     .fallback = "8",
     .doc = "How many bounce buffers a sender may be ahead of a receiver in one message; four "
            "times as many if it has several, which take turns on the CPUs.",
     .type = TUTTI_CONFIG_UINT,
     .offset = offsetof(shm_config_t, window),
     .least = 1,
     .most = SHM_BOUNCE_BUFFERS},
    {.name = "SINGLE_COPY",
     .fallback = "y",
     .doc = "Whether large messages may be read from the sender's buffer with process_vm_readv, "
            "between ranks for which a trial succeeds.",
     .type = TUTTI_CONFIG_BOOL,
     .offset = offsetof(shm_config_t, single_copy)},
    {.name = "SINGLE_COPY_MIN",
     .fallback = "auto",
     .doc = "The smallest message that is always copied once, where the algorithm leaves the "
            "choice open. "
            "With auto it follows the size of the L2 cache.",
     .type = TUTTI_CONFIG_SIZE,
     .offset = offsetof(shm_config_t, single_copy_min)},
    {.name = "BYPASS_CACHE_MIN",
     .fallback = "auto",
     .doc = "The size of a result from which it is written past the caches, which it would not fit "
            "in; twice that where no source shares them with it. With auto it follows the size of "
            "the L3 cache and the number of ranks, and both ways are timed near it.",
     .type = TUTTI_CONFIG_SIZE,
     .offset = offsetof(shm_config_t, bypass_min)},
    {0},
};

const tutti_tl_iface_t shm_iface = {
    .component = {.layer = TUTTI_LAYER_TL,
                  .name = "tl/shm",
                  .score = 40,
                  .flags = TUTTI_COMPONENT_FLAG_MESSAGES | TUTTI_COMPONENT_FLAG_COLLECTIVES,
                  .config = {fields, sizeof(shm_config_t)},
                  .method = shm_method,
                  .report = shm_report},
    .context_create = shm_context_create,
    .context_destroy = shm_context_destroy,
    .context_attr = shm_context_attr,
    .endpoint_create = shm_endpoint_create,
    .endpoint_destroy = shm_endpoint_destroy,
    .send = shm_transfer_send,
    .recv = shm_transfer_recv,
    .cancel = shm_transfer_cancel,
    .progress = shm_progress,
    .notify = shm_notify,
    .poll_notices = shm_poll_notices,
    .check = shm_check,
    .arm = shm_arm,
    .wait = shm_wait,
    .wake = shm_wake,
    .shares_cpu = shm_shares_cpu,
    .team_create = shm_team_create,
    .team_destroy = shm_team_destroy,
    .offer = shm_offer,
    .deliver = shm_deliver,
    .discard = shm_discard,
};

TUTTI_COMPONENT_EXPORT(shm_iface);
