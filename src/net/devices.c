#include "net/devices.h"

#include "utils/ascii.h"
#include "utils/file.h"

#include <dirent.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdlib.h>

#define RDMA_DIRECTORY "/sys/class/infiniband"
#define PORT_STATE_ACTIVE '4'

bool interface_is_usable(const struct ifaddrs *interface)
{
    const struct sockaddr *address = interface->ifa_addr;
    if (!address || !(interface->ifa_flags & IFF_UP)) {
        return false;
    }
    return address->sa_family == AF_INET ||
           (address->sa_family == AF_INET6 &&
            !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr));
}

void devices_add_interfaces(nic_list_t *list)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) == 0) {
        for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
            if (interface_is_usable(one) && !(one->ifa_flags & IFF_LOOPBACK)) {
                nic_list_add(list, one->ifa_name, false);
            }
        }
        freeifaddrs(all);
    }
}

static bool rdma_is_active(const char *name)
{
    char path[PATH_MAX], state[2];
    snprintf(path, sizeof path, RDMA_DIRECTORY "/%s/ports/1/state", name);
    return file_read_text(path, state, sizeof state) && state[0] == PORT_STATE_ACTIVE;
}

void devices_add_rdma(nic_list_t *list)
{
    struct dirent **entries = NULL;
    int count = scandir(RDMA_DIRECTORY, &entries, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        if (rdma_is_active(entries[i]->d_name)) {
            nic_list_add(list, entries[i]->d_name, true);
        }
        free(entries[i]);
    }
    free(entries);
}

bool devices_are_open(const char *devices)
{
    return !devices || !*devices || ascii_case_equal(devices, "all");
}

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
