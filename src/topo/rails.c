#include "topo/rails.h"

#include "plugin/hash.h"
#include "topo/routes.h"
#include "utils/file.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORT_STATE_ACTIVE '4'
#define PORTS_MOST 4
#define GIDS_MOST 32

typedef struct {
    char text[PATH_MAX];
} text_t;

static __attribute__((format(printf, 1, 2))) text_t path_of(const char *format, ...)
{
    text_t path;
    va_list list;

    va_start(list, format);
    vsnprintf(path.text, sizeof path.text, format, list);
    va_end(list);
    return path;
}

/* Empty if there is no such attribute. */
static text_t port_attribute(const char *device, unsigned port, const char *name)
{
    text_t value;

    file_read_text(path_of("%s/ports/%u/%s", device, port, name).text, value.text,
                   sizeof value.text);
    return value;
}

/* The last part of the path that a link of the device leads to. */
static text_t link_target(const char *device, const char *link)
{
    char target[PATH_MAX];

    return path_of("%s", realpath(path_of("%s/%s", device, link).text, target)
                             ? strrchr(target, '/') + 1
                             : "");
}

static bool may_open(const char *root, const char *folder, const char *node)
{
    return access(path_of("%s/dev/%s%s", root, folder, node).text, R_OK | W_OK) == 0;
}

/* A container sees its host's devices in /sys even where /dev denies it them. */
static bool verbs_may_open(const char *root, const char *name)
{
    glob_t paths = {0};
    bool permitted = false;

    glob(path_of("%s/sys/class/infiniband_verbs/uverbs*", root).text, GLOB_NOSORT, NULL, &paths);
    for (size_t i = 0; i < paths.gl_pathc && !permitted; i++) {
        char owner[RAIL_NAME_BYTES + 1];
        file_read_text(path_of("%s/ibdev", paths.gl_pathv[i]).text, owner, sizeof owner);
        owner[strcspn(owner, "\n")] = '\0';
        permitted = strcmp(owner, name) == 0 &&
                    may_open(root, "infiniband/", strrchr(paths.gl_pathv[i], '/') + 1);
    }
    globfree(&paths);
    return permitted;
}

static struct in6_addr gid_read(const char *device, unsigned port, unsigned index)
{
    text_t value = port_attribute(device, port, path_of("gids/%u", index).text);
    struct in6_addr gid = {0};

    value.text[strcspn(value.text, "\n")] = '\0';
    inet_pton(AF_INET6, value.text, &gid);
    return gid;
}

/* As a GID has it. */
static struct in6_addr gid_of(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6) {
        return ((const struct sockaddr_in6 *)address)->sin6_addr;
    }
    uint32_t ip = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), ip}};
}

static uint32_t subnet_hash(struct in6_addr address, struct in6_addr mask, uint64_t seed)
{
    for (unsigned word = 0; word < 4; word++) {
        seed = tutti_hash_mix(seed, address.s6_addr32[word] & mask.s6_addr32[word]);
    }
    return (uint32_t)seed | (SUBNET_ROUTED + 1);
}

/* Separate InfiniBand subnets usually keep the default prefix, so their managers count too. */
static uint32_t infiniband_subnet(const char *device, unsigned port)
{
    const struct in6_addr prefix = {.s6_addr32 = {UINT32_MAX, UINT32_MAX}};

    return subnet_hash(gid_read(device, port, 0), prefix,
                       1 + strtoul(port_attribute(device, port, "sm_lid").text, NULL, 0));
}

/* A RoCE port has a GID for each IP address. iWARP has only its interface. */
static bool port_has_address(const char *device, const struct in6_addr *gids,
                             const struct ifaddrs *interface)
{
    struct in6_addr address = gid_of(interface->ifa_addr);
    bool found = access(path_of("%s/device/net/%s", device, interface->ifa_name).text, F_OK) == 0;

    for (unsigned i = 0; i < GIDS_MOST; i++) {
        found |= IN6_ARE_ADDR_EQUAL(&gids[i], &address);
    }
    return found && !IN6_IS_ADDR_LINKLOCAL(&address);
}

/* By its first address, and IPv4 before IPv6, as UCX and libfabric choose. */
static void ethernet_examine(const char *device, rail_t *rail)
{
    static const int families[] = {AF_INET, AF_INET6};
    struct in6_addr gids[GIDS_MOST];
    struct ifaddrs *all = NULL;

    for (unsigned i = 0; i < GIDS_MOST; i++) {
        gids[i] = gid_read(device, rail->port, i);
    }
    getifaddrs(&all);
    for (size_t i = 0; i < ARRAY_LENGTH(families); i++) {
        for (const struct ifaddrs *one = all; one && !rail->subnet; one = one->ifa_next) {
            if (one->ifa_addr && one->ifa_netmask && one->ifa_addr->sa_family == families[i] &&
                port_has_address(device, gids, one)) {
                rail->subnet = subnet_hash(gid_of(one->ifa_addr), gid_of(one->ifa_netmask), 0);
                rail->routed = routes_have_gateway(if_nametoindex(one->ifa_name), families[i]);
            }
        }
    }
    freeifaddrs(all);
}

static bool verbs_examine(const char *root, const char *device, rail_t *rail)
{
    while (port_attribute(device, rail->port, "state").text[0] != PORT_STATE_ACTIVE) {
        if (++rail->port > PORTS_MOST) {
            return false;
        }
    }
    /* The locale must not decide how "2.5 Gb/sec" is read. */
    rail->mbits = 1000 * strtoul(port_attribute(device, rail->port, "rate").text, NULL, 10);
    rail->fabric = FABRIC_VERBS;
    if (strcmp(link_target(device, "device/driver").text, "efa") == 0) {
        rail->fabric = FABRIC_LIBFABRIC;
    } else if (strstr(port_attribute(device, rail->port, "link_layer").text, "Ethernet")) {
        ethernet_examine(device, rail);
    } else {
        rail->subnet = infiniband_subnet(device, rail->port);
    }
    return verbs_may_open(root, rail->name);
}

static bool cxi_examine(const char *root, const char *device, rail_t *rail)
{
    rail->fabric = FABRIC_LIBFABRIC;
    return may_open(root, "", rail->name);
}

static void class_read(const char *root, const char *class, rails_t *rails,
                       bool (*examine)(const char *root, const char *device, rail_t *rail))
{
    text_t folder = path_of("%s/sys/class/%s", root, class);
    struct dirent **entries = NULL;
    int count = scandir(folder.text, &entries, NULL, versionsort);

    for (int i = 0; i < count; i++) {
        text_t device = path_of("%s/%s", folder.text, entries[i]->d_name);
        rail_t rail = {.port = 1};
        if (entries[i]->d_name[0] != '.' && rails->count < RAILS_MAX &&
            snprintf(rail.name, sizeof rail.name, "%s", entries[i]->d_name) < RAIL_NAME_BYTES &&
            examine(root, device.text, &rail)) {
            snprintf(rail.pci, sizeof rail.pci, "%.15s", link_target(device.text, "device").text);
            rails->list[rails->count++] = rail;
        }
        free(entries[i]);
    }
    free(entries);
}

void rails_read(const char *root, rails_t *rails)
{
    rails->count = 0;
    class_read(root, "cxi", rails, cxi_examine);
    class_read(root, "infiniband", rails, verbs_examine);
}

static rails_t host_rails;

static void host_rails_read(void)
{
    rails_read("", &host_rails);
}

const rails_t *rails_of_host(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, host_rails_read);
    return &host_rails;
}

const rail_t *rail_find(const char *name)
{
    const rails_t *rails = rails_of_host();

    for (unsigned i = 0; i < rails->count; i++) {
        if (strcmp(rails->list[i].name, name) == 0) {
            return &rails->list[i];
        }
    }
    return NULL;
}
