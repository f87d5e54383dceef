/* A library: the settings and the thread mode that its contexts start from. */
#pragma once

#include "core/memory.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct ucc_lib_info {
    settings_t *settings;
    ucc_thread_mode_t thread_mode;
    ucc_coll_sync_type_t sync_type;
    atomic_uint references; /* the caller's and each context's */
} lib_t;

static inline void lib_drop(lib_t *lib)
{
    if (atomic_fetch_sub(&lib->references, 1) == 1) {
        memory_close();
        settings_release(lib->settings);
        free(lib);
    }
}
