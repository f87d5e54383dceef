/* The processes below this one, whatever group or session they have moved to. */
#ifndef TUTTI_RUN_DESCENDANTS_H
#define TUTTI_RUN_DESCENDANTS_H

#include <sys/types.h>

/*
 * Signals those that are in neither of the two spared process groups (0 for none). Returns how
 * many live ones got the signal, or -1 if /proc does not show this process's pid namespace.
 */
int descendants_signal(int signal, pid_t spared, pid_t also_spared);

#endif
