/* Which network device a process should use: the nearest to its GPU or CPUs, evenly shared. */
#pragma once

#include "topo/place.h"
#include "ucc/api/ucc_status.h"

#include <stdio.h>

#define NIC_MAX 128
#define NIC_NAME_BYTES 64

typedef enum { NIC_SELECT_AUTO, NIC_SELECT_GPU, NIC_SELECT_CPU, NIC_SELECT_NONE } nic_select_t;

typedef struct {
    char name[NIC_NAME_BYTES]; /* as the kernel has it: "mlx5_0", "eth0" */
    bool rdma;
    unsigned speed;  /* in Mbit/s; 0 if unknown */
    const char *pci; /* its address, or NULL if only hwloc may know it */
} nic_t;

typedef struct {
    nic_t nics[NIC_MAX];
    unsigned count;
} nic_list_t;

/* The ranks of one host. */
typedef struct {
    nic_select_t select;
    const tutti_place_t *const *places;
    unsigned rank, size;
} nic_users_t;

typedef struct {
    int index;             /* into the list, or -1 if there is no reason to prefer any */
    unsigned n_candidates; /* how many devices were considered */
    char reason[128];
} nic_choice_t;

/* Does nothing if the name is there already, or if the list is full. */
void nic_list_add(nic_list_t *list, const char *name, bool rdma);

/* Whether a comma list such as "mlx5_0:1,eth0" has this device. Ports are not compared. */
bool nic_is_named(const char *devices, const char *name);

/* Ranks of a host that offer the same devices arrive at one even assignment without talking. */
void nic_choose(const nic_list_t *offered, const nic_users_t *users, nic_choice_t *choice);

/* One line for each GPU: its PCI address, the device chosen for it, and why. */
ucc_status_t nic_report(FILE *stream);
