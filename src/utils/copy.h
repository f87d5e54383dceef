/*
 * memcpy for users' data. The C library moves medium sizes with `rep movsb`, which is slow unless
 * both ends are aligned alike: AMD's Zen 4 takes 25 times as long if the destination lies 4 bytes
 * further into its page than the source. And malloc's large blocks begin 16 bytes into a page.
 */
#pragma once

#include "utils/common.h"

#include <string.h>

#define COPY_VECTOR_BYTES 32
#define COPY_SKEWED_LEAST_BYTES (2 * KIB)

void copy_skewed(char *to, const char *from, size_t bytes);

static ALWAYS_INLINE void copy_data(void *to, const void *from, size_t bytes)
{
    if (bytes >= COPY_SKEWED_LEAST_BYTES && ((uintptr_t)to - (uintptr_t)from) % COPY_VECTOR_BYTES) {
        copy_skewed(to, from, bytes);
    } else {
        memcpy(to, from, bytes);
    }
}
