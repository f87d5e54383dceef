#pragma once

#include "schedule/executor.h"

typedef struct {
    unsigned radix;
    unsigned radixes[TUTTI_COLL_KINDS];
    unsigned split_radixes[TUTTI_COLL_KINDS];
    unsigned pairwise_window;
    size_t fragment_size;
    unsigned fragment_window;
    size_t host_reduce_size;
} basic_config_t;

extern TUTTI_HIDDEN const tutti_config_field_t basic_config_fields[];

/* The radix or the window that an algorithm runs a collective with. */
unsigned basic_width(const basic_config_t *config, const algorithm_t *algorithm,
                     const tutti_coll_t *coll);

/* The default for from <= total_bytes < to. */
typedef struct {
    const char *algorithm;
    size_t from, to;
} basic_default_t;

#define BASIC_MAX_DEFAULTS 4

/* Fills in a kind's defaults and returns their number. Where they overlap, the earlier one wins. */
unsigned basic_defaults(tutti_coll_kind_t kind, tutti_rank_t size, bool network,
                        basic_default_t defaults[BASIC_MAX_DEFAULTS]);
