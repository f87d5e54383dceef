/* Other processes' allocations, kept open from one collective to the next. */
#pragma once

#include "plugin/device.h"
#include "utils/common.h"

typedef struct {
    tutti_list_t entries; /* the longest unused first */
    size_t count, bytes;
    bool has_worked;
    const tutti_mc_stream_ops_t *streams;
} mappings_t;

void mappings_init(mappings_t *mappings);
/* Where the device sees an allocation of another process. Valid until mappings_trim. */
ucc_status_t mappings_find(mappings_t *mappings, const tutti_device_call_t *call, uint64_t process,
                           const tutti_mc_share_t *share, void **base);
/* Work that is on a stream already keeps what it needs. */
void mappings_trim(mappings_t *mappings, size_t most_bytes);
