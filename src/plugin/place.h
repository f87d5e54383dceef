/* Where a process runs: its host, its socket, its NUMA domain and its caches. */
#pragma once

#include "base.h"

#define TUTTI_PLACE_UNBOUND (-1)
#define TUTTI_PLACE_CPU_WORDS 16

/* Ranks exchange this as it is. */
typedef struct {
    uint64_t host;    /* equal only where host name, user and shared-memory namespace all agree */
    uint64_t machine; /* equal where the kernel is, so for all containers of one machine */
    char host_name[64];
    int32_t pid;
    int32_t numa; /* the domain that holds all allowed CPUs, or TUTTI_PLACE_UNBOUND */
    int32_t l3;   /* likewise the last-level cache */
    uint32_t l2_kib, l3_kib;
    uint32_t gpu; /* the current one when the context was made, by its PCI address */
    uint64_t cpus[TUTTI_PLACE_CPU_WORDS]; /* the allowed CPUs, as a bit set */
    int64_t socket;                       /* like numa */
} tutti_place_t;
