/* How a component declares its settings. The core reads them into the component's own struct. */
#pragma once

#include "base.h"

#define TUTTI_CONFIG_AUTO UINT32_MAX /* "auto" for TUTTI_CONFIG_UINT */
#define TUTTI_CONFIG_SIZE_AUTO                                                                     \
    (SIZE_MAX - 1) /* "auto" for TUTTI_CONFIG_SIZE; "inf" is SIZE_MAX                              \
                    */

typedef enum {
    TUTTI_CONFIG_BOOL,    /* bool */
    TUTTI_CONFIG_UINT,    /* unsigned */
    TUTTI_CONFIG_SIZE,    /* size_t, in bytes: "64K" */
    TUTTI_CONFIG_SECONDS, /* double: "2.5", "300ms", "10m", "inf" */
    TUTTI_CONFIG_CHOICE,  /* unsigned: the index into choices */
    TUTTI_CONFIG_TEXT,    /* const char *, never NULL, which lives as long as the struct */
} tutti_config_type_t;

enum {
    TUTTI_CONFIG_SHARED =
        1, /* affects which messages are sent, so all ranks of a team must agree */
    TUTTI_CONFIG_HIDDEN = 2, /* listed only on request */
    TUTTI_CONFIG_LIB = 4, /* core only: belongs to the library configuration, not the context's */
    TUTTI_CONFIG_PROCESS =
        8, /* core only: one value for the process, which takes no client prefix */
};

typedef struct {
    const char *name;     /* without prefix or component: "BOUNCE_SIZE" */
    const char *fallback; /* the default, as a user would write it */
    const char *doc;
    tutti_config_type_t type;
    size_t offset;
    unsigned flags;
    const char *const *choices; /* for TUTTI_CONFIG_CHOICE; ends with NULL */
    size_t least, most;         /* for TUTTI_CONFIG_UINT and TUTTI_CONFIG_SIZE, unless both are 0 */
} tutti_config_field_t;

typedef struct {
    const tutti_config_field_t *fields; /* ends with a NULL name */
    size_t size;                        /* of the struct that the offsets refer to */
} tutti_config_table_t;
