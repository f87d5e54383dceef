/* How a component declares its settings. The core reads them into the component's own struct. */
#ifndef TUTTI_UTILS_CONFIG_TABLE_H
#define TUTTI_UTILS_CONFIG_TABLE_H

#include "utils/compiler.h"

#define CONFIG_AUTO UINT32_MAX          /* "auto" for CONFIG_UINT */
#define CONFIG_SIZE_AUTO (SIZE_MAX - 1) /* "auto" for CONFIG_SIZE; "inf" is SIZE_MAX */

typedef enum {
    CONFIG_BOOL,    /* bool */
    CONFIG_UINT,    /* unsigned */
    CONFIG_SIZE,    /* size_t, in bytes: "64K" */
    CONFIG_SECONDS, /* double: "2.5", "300ms", "10m", "inf" */
    CONFIG_CHOICE,  /* unsigned: the index into choices */
    CONFIG_TEXT,    /* const char *, never NULL, which lives as long as the struct */
} config_type_t;

enum {
    CONFIG_SHARED = 1,  /* affects which messages are sent, so all ranks of a team must agree */
    CONFIG_HIDDEN = 2,  /* listed only on request */
    CONFIG_LIB = 4,     /* core only: belongs to the library configuration, not the context's */
    CONFIG_PROCESS = 8, /* core only: one value for the process, which takes no client prefix */
};

typedef struct {
    const char *name;     /* without prefix or component: "CELL_SIZE" */
    const char *fallback; /* the default, as a user would write it */
    const char *doc;
    config_type_t type;
    size_t offset;
    unsigned flags;
    const char *const *choices; /* for CONFIG_CHOICE; ends with NULL */
    size_t least, most;         /* for CONFIG_UINT and CONFIG_SIZE, unless both are 0 */
} config_field_t;

typedef struct {
    const config_field_t *fields; /* ends with a NULL name */
    size_t size;                  /* of the struct that the offsets refer to */
} config_table_t;

#endif
