/* This host's RDMA devices, and which of them meet. */
#pragma once

#include "utils/common.h"

#define RAILS_MAX 64
#define RAIL_NAME_BYTES 64

/* Rails meet if they are on one subnet. Those with a gateway are also on this one. */
#define SUBNET_ROUTED 1u
#define SUBNET_NONE 0u

typedef enum {
    FABRIC_NONE,
    FABRIC_VERBS,     /* InfiniBand or RoCE */
    FABRIC_LIBFABRIC, /* EFA or Slingshot, whose makers support only libfabric */
} fabric_t;

/* A device that this process may open, with its first active port. */
typedef struct {
    char name[RAIL_NAME_BYTES];
    unsigned port;
    fabric_t fabric;
    unsigned mbits;  /* 0 if unknown */
    char pci[16];    /* as "0000:4f:00.0", or empty */
    uint32_t subnet; /* with verbs, a hash that is equal on all hosts; none without an address */
    bool routed;
} rail_t;

typedef struct {
    rail_t list[RAILS_MAX];
    unsigned count;
} rails_t;

/* From the sys and dev under `root`. */
void rails_read(const char *root, rails_t *rails);
/* Read once in a process, since some drivers ask their firmware for each answer. */
const rails_t *rails_of_host(void);
/* Among this host's; NULL if it is not there. */
const rail_t *rail_find(const char *name);
