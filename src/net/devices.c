#include "net/devices.h"

#include "utils/ascii.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

typedef bool (*interface_filter_t)(const struct ifaddrs *interface, const void *data);

static void add_interfaces(nic_list_t *list, interface_filter_t wanted, const void *data)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) == 0) {
        for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
            if (interface_is_usable(one) && wanted(one, data)) {
                char name[IFNAMSIZ]; /* without the label of a second address: "eth0:1" */
                snprintf(name, sizeof name, "%.*s", (int)strcspn(one->ifa_name, ":"),
                         one->ifa_name);
                nic_list_add(list, name, false);
            }
        }
        freeifaddrs(all);
    }
}

static bool is_external(const struct ifaddrs *interface, const void *unused)
{
    return !(interface->ifa_flags & IFF_LOOPBACK);
}

static bool is_listed(const struct ifaddrs *interface, const void *devices)
{
    return nic_is_named(devices, interface->ifa_name);
}

/* NCCL's list has prefixes, or after '=' whole names; '^' at its start inverts it. */
static bool is_listed_for_nccl(const struct ifaddrs *interface, const void *data)
{
    const char *list = data;
    bool excludes = *list == '^', exact = list[excludes] == '=', listed = false;

    for (const char *item = list + excludes + exact; *(item += strspn(item, ", \t"));) {
        size_t length = strcspn(item, ", \t");
        listed |= strncmp(item, interface->ifa_name, length) == 0 &&
                  (!exact || !interface->ifa_name[length]);
        item += length;
    }
    return excludes ? !listed && is_external(interface, NULL) : listed;
}

void devices_add_named_interfaces(nic_list_t *list, const char *devices)
{
    add_interfaces(list, is_listed, devices);
}

void devices_add_chosen_interfaces(nic_list_t *list, const char *devices)
{
    static const struct {
        const char *name;
        interface_filter_t filter;
    } variables[] = {{"GLOO_SOCKET_IFNAME", is_listed},
                     {"NCCL_SOCKET_IFNAME", is_listed_for_nccl},
                     {"UCX_NET_DEVICES", is_listed},
                     {"FI_TCP_IFACE", is_listed}};
    unsigned before = list->count;

    if (!devices_are_open(devices)) {
        devices_add_named_interfaces(list, devices);
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(variables); i++) {
        const char *value = getenv(variables[i].name);
        if (!devices_are_open(value)) {
            add_interfaces(list, variables[i].filter, value);
            if (list->count > before) {
                return;
            }
            log_info("%s names no interface that is up here", variables[i].name);
        }
    }
    add_interfaces(list, is_external, NULL);
    if (list->count == before) {
        devices_add_named_interfaces(list, "lo");
    }
}

bool devices_reach_job(const tutti_tl_params_t *params, const struct sockaddr *address)
{
    ip_t ip = ip_of(address);
    return !params->network || network_has(params->network, &ip);
}

static bool first_address_reaches(const struct ifaddrs *all, const tutti_tl_params_t *params,
                                  const char *name)
{
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (interface_is_usable(one) && strcmp(one->ifa_name, name) == 0) {
            return devices_reach_job(params, one->ifa_addr);
        }
    }
    return false;
}

void devices_add_reaching_interfaces(nic_list_t *list, const tutti_tl_params_t *params)
{
    nic_list_t chosen = {0};
    struct ifaddrs *all = NULL;
    bool some_reach = false;

    devices_add_chosen_interfaces(&chosen, params->net_devices);
    getifaddrs(&all);
    for (unsigned i = 0; i < chosen.count; i++) {
        some_reach |= first_address_reaches(all, params, chosen.nics[i].name);
    }
    for (unsigned i = 0; i < chosen.count; i++) {
        if (!some_reach || first_address_reaches(all, params, chosen.nics[i].name)) {
            nic_list_add(list, chosen.nics[i].name, false);
        }
    }
    freeifaddrs(all);
}

bool devices_rail_reaches_job(const tutti_tl_params_t *params, const rail_t *rail)
{
    return params->network ? network_has_rail(params->network, rail)
                           : rail->subnet != SUBNET_NONE || rail->fabric == FABRIC_LIBFABRIC;
}

bool devices_are_open(const char *devices)
{
    return !devices || !*devices || ascii_case_equal(devices, "all");
}

const char *const nic_select_choices[] = {"auto", "gpu", "cpu", "none", NULL};

void devices_choose(const nic_list_t *offered, const tutti_tl_params_t *params, nic_select_t select,
                    nic_choice_t *choice)
{
    const tutti_place_t *own = &params->self->place;
    nic_users_t users = {select, params->local_places, params->local_rank, params->local_size};
    if (!users.places) {
        users = (nic_users_t){select, &own, 0, 1};
    }
    nic_choose(offered, &users, choice);
    log_info("nearest device: %s, %s",
             choice->index < 0 ? "left open" : offered->nics[choice->index].name, choice->reason);
}
