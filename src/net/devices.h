/* The network devices of this machine, as the kernel lists them. */
#pragma once

#include "plugin/tl.h"
#include "topo/network.h"
#include "topo/nic.h"

/* The usable interfaces of a comma list. */
void devices_add_named_interfaces(nic_list_t *list, const char *devices);
/*
 * Those of UCC_NET_DEVICES, or else of another library's variable. If the user has chosen none, all
 * but loopback, or else that alone.
 */
void devices_add_chosen_interfaces(nic_list_t *list, const char *devices);
/* Of those, the ones whose first address leads to the job's other hosts, if any does. */
void devices_add_reaching_interfaces(nic_list_t *list, const tutti_tl_params_t *params);
bool devices_reach_job(const tutti_tl_params_t *params, const struct sockaddr *address);
bool devices_rail_reaches_job(const tutti_tl_params_t *params, const rail_t *rail);

/* Whether a device list leaves the choice to us. */
bool devices_are_open(const char *devices);

extern TUTTI_HIDDEN const char *const nic_select_choices[];
#define NIC_SELECT_FIELD(where)                                                                    \
    {                                                                                              \
        .name = "NIC_SELECT", .fallback = "auto",                                                  \
        .doc =                                                                                     \
            "What the network device should be near to: the current GPU if there is one and else " \
            "the CPUs (auto), a GPU, the CPUs, or nothing. A device list overrides it.",           \
        .type = TUTTI_CONFIG_CHOICE, .offset = (where), .choices = nic_select_choices              \
    }

/* nic_choose() for this rank, logged. */
void devices_choose(const nic_list_t *offered, const tutti_tl_params_t *params, nic_select_t select,
                    nic_choice_t *choice);
