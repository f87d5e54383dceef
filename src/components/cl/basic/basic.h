#ifndef TUTTI_COMPONENTS_CL_BASIC_BASIC_H
#define TUTTI_COMPONENTS_CL_BASIC_BASIC_H

#include "schedule/executor.h"

typedef struct {
    unsigned radix;
    unsigned radixes[COLL_KINDS];
    unsigned split_radixes[COLL_KINDS];
    unsigned pairwise_window;
    size_t fragment_size;
    unsigned fragment_window;
    size_t host_reduce_size;
} basic_config_t;

extern HIDDEN const config_field_t basic_config_fields[];

/* The radix or the window that an algorithm runs a collective with. */
unsigned basic_width(const basic_config_t *config, const algorithm_t *algorithm,
                     const coll_t *coll);

/* The default for from <= total_bytes < to. */
typedef struct {
    const char *algorithm;
    size_t from, to;
} basic_default_t;

#define BASIC_MAX_DEFAULTS 4

/* Fills in a kind's defaults and returns their number. Where they overlap, the earlier one wins. */
unsigned basic_defaults(coll_kind_t kind, rank_t size, bool network,
                        basic_default_t defaults[BASIC_MAX_DEFAULTS]);

#endif
