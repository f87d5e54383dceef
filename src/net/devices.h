/* The network devices of this machine, as the kernel lists them. */
#pragma once

#include "plugin/tl.h"
#include "topo/nic.h"

struct ifaddrs;

/* Up, and with an address that a peer could name. */
bool interface_is_usable(const struct ifaddrs *interface);

/* The usable interfaces, without loopback. */
void devices_add_interfaces(nic_list_t *list);
/* The RDMA devices whose first port is active. */
void devices_add_rdma(nic_list_t *list);

/* Whether a device list leaves the choice to us. */
bool devices_are_open(const char *devices);

/* nic_choose() for this rank, logged. */
void devices_choose(const nic_list_t *offered, const tutti_tl_params_t *params, nic_select_t select,
                    nic_choice_t *choice);
