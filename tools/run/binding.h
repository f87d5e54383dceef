/* Gives each rank a core of its own, among those that the launcher may use. */
#ifndef TUTTI_RUN_BINDING_H
#define TUTTI_RUN_BINDING_H

#include <stdbool.h>

typedef struct binding binding_t;

/* Uses hardware threads where cores are too few. NULL if even those are. */
binding_t *binding_plan(unsigned ranks);

/* Binds the calling process. Sets errno on failure. */
bool binding_apply(const binding_t *binding, unsigned rank);

void binding_free(binding_t *binding);

#endif
