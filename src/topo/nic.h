/* Which network device a process should use: the nearest to its GPU or CPUs, evenly shared. */
#ifndef TUTTI_TOPO_NIC_H
#define TUTTI_TOPO_NIC_H

#include "ucc/api/ucc_status.h"
#include "utils/compiler.h"

#include <stdio.h>

/* One line for each GPU: its PCI address, the device chosen for it, and why. */
ucc_status_t nic_report(FILE *stream);

#endif
