/* A library: the settings and the thread mode that its contexts start from. */
#ifndef TUTTI_CORE_LIB_H
#define TUTTI_CORE_LIB_H

#include "core/settings/settings.h"

#include <stdatomic.h>

typedef struct ucc_lib_info {
    settings_t *settings;
    ucc_thread_mode_t thread_mode;
    ucc_coll_sync_type_t sync_type;
    atomic_uint references; /* the caller's and each context's */
} lib_t;

void lib_hold(lib_t *lib);
void lib_drop(lib_t *lib);

#endif
