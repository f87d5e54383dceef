#include "components/tl/ofi/provider.h"

#include <net/if.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define READ_CAPS (FI_RMA | FI_READ | FI_REMOTE_READ)
#define UNIVERSE_LEAST 64
#define UNIVERSE_MOST 8192

/* Both the headers and the library that is loaded must know it. */
static uint32_t api_version(void)
{
    uint32_t compiled = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
    return fi_version() < compiled ? fi_version() : compiled;
}

static struct fi_info *offers_get(uint64_t more_caps)
{
    struct fi_info *hints = fi_allocinfo(), *offers = NULL;
    if (!hints) {
        return NULL;
    }
    hints->caps = FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM | more_caps;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                  FI_MR_ENDPOINT | (more_caps & FI_HMEM ? FI_MR_HMEM : 0);
    int result = fi_getinfo(api_version(), NULL, NULL, 0, hints, &offers);
    fi_freeinfo(hints);
    return result == 0 ? offers : NULL;
}

static const char *offer_device(const struct fi_info *offer)
{
    const char *domain = offer->domain_attr->name ? offer->domain_attr->name : "";
    if (if_nametoindex(domain) == 0 && offer->nic && offer->nic->device_attr &&
        offer->nic->device_attr->name) {
        return offer->nic->device_attr->name;
    }
    return domain;
}

/* Providers that run over sockets name their domains after interfaces. */
static bool offer_is_rdma(const struct fi_info *offer)
{
    return if_nametoindex(offer_device(offer)) == 0;
}

static bool offer_is_usable(const struct fi_info *offer, const tutti_tl_params_t *params)
{
    const char *devices = params->net_devices;
    const rail_t *rail = rail_find(offer_device(offer));
    const struct sockaddr_in6 *source = offer->src_addr;
    /* A socket provider that finds no interface still makes an offer, under its own name. */
    if (!source && strcmp(offer_device(offer), offer->fabric_attr->prov_name) == 0) {
        return false;
    }
    if (offer->addr_format == FI_SOCKADDR_IN6 && source && !offer_is_rdma(offer) &&
        IN6_IS_ADDR_LINKLOCAL(&source->sin6_addr)) {
        return false;
    }
    if (rail && devices_are_open(devices) && !devices_rail_reaches_job(params, rail)) {
        return false;
    }
    return offer->ep_attr->max_msg_size >= sizeof(packet_header_t) + PACKET_LEAST_BYTES &&
           (devices_are_open(devices) || nic_is_named(devices, offer_device(offer)) ||
            (offer->domain_attr->name && nic_is_named(devices, offer->domain_attr->name)));
}

/* libfabric lists the best provider first. `name` and `device` may be NULL, for any. */
static struct fi_info *offers_find(struct fi_info *offers, const tutti_tl_params_t *params,
                                   const char *name, const char *device)
{
    for (struct fi_info *offer = offers; offer; offer = offer->next) {
        if (offer_is_usable(offer, params) &&
            (!name || strcmp(offer->fabric_attr->prov_name, name) == 0) &&
            (!device || strcmp(offer_device(offer), device) == 0)) {
            return offer;
        }
    }
    return NULL;
}

/* Over sockets, an interface has an offer for each of its addresses. */
static bool offer_reaches_job(const struct fi_info *offer, const tutti_tl_params_t *params)
{
    bool has_ip = offer->addr_format == FI_SOCKADDR_IN || offer->addr_format == FI_SOCKADDR_IN6;
    return offer_is_rdma(offer) ||
           (has_ip && offer->src_addr && devices_reach_job(params, offer->src_addr));
}

/* Of the first offer's provider, the devices that the user allows and that lead to the job. */
static void offers_list_devices(struct fi_info *first, const tutti_tl_params_t *params,
                                nic_list_t *offered)
{
    const char *name = first->fabric_attr->prov_name;
    nic_list_t chosen = {0};

    devices_add_chosen_interfaces(&chosen, params->net_devices);
    for (int strict = 1; strict >= 0 && offered->count == 0; strict--) {
        for (struct fi_info *offer = first; offer;
             offer = offers_find(offer->next, params, name, NULL)) {
            bool allowed = offer_is_rdma(offer);
            for (unsigned i = 0; i < chosen.count; i++) {
                allowed |= strcmp(chosen.nics[i].name, offer_device(offer)) == 0;
            }
            if (allowed && (!strict || offer_reaches_job(offer, params))) {
                nic_list_add(offered, offer_device(offer), offer_is_rdma(offer));
            }
        }
    }
}

static struct fi_info *offers_choose(struct fi_info *offers, const tutti_tl_params_t *params)
{
    struct fi_info *first = offers_find(offers, params, NULL, NULL);
    if (!first) {
        return NULL;
    }
    const char *name = first->fabric_attr->prov_name;
    nic_list_t offered = {0};
    offers_list_devices(first, params, &offered);
    if (offered.count == 0) {
        return first;
    }
    nic_choice_t choice;
    devices_choose(&offered, params, ((const net_config_t *)params->config)->nic_select, &choice);
    const char *device = offered.nics[choice.index < 0 ? 0 : choice.index].name;
    first = offers_find(first, params, name, device);
    struct fi_info *offer = first;
    while (offer && !offer_reaches_job(offer, params)) {
        offer = offers_find(offer->next, params, name, device);
    }
    return offer ? offer : first;
}

/* Asked second, so that asking for more never changes the provider or the device. May be NULL. */
static struct fi_info *offer_extend(const struct fi_info *chosen, uint64_t caps, size_t bytes)
{
    struct fi_info *offers = offers_get(caps), *extended = NULL;
    for (const struct fi_info *offer = offers; offer && !extended; offer = offer->next) {
        if (strcmp(offer->fabric_attr->prov_name, chosen->fabric_attr->prov_name) == 0 &&
            strcmp(offer_device(offer), offer_device(chosen)) == 0 &&
            offer->addr_format == chosen->addr_format &&
            offer->src_addrlen == chosen->src_addrlen &&
            (!offer->src_addr ||
             memcmp(offer->src_addr, chosen->src_addr, offer->src_addrlen) == 0) &&
            offer->ep_attr->max_msg_size >= bytes) {
            extended = fi_dupinfo(offer);
        }
    }
    fi_freeinfo(offers);
    return extended;
}

/*
 * libfabric reads these once in a process, from the environment alone. They are there only while it
 * starts, so that programs which this one runs do not inherit them.
 */
static struct fi_info *offers_get_first(const tutti_tl_params_t *params)
{
    static atomic_flag started = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&started)) {
        return offers_get(0);
    }
    char universe[16];
    snprintf(universe, sizeof universe, "%zu",
             size_min(size_max(params->job_size, UNIVERSE_LEAST), UNIVERSE_MOST));
    const char *defaults[][2] = {
        /* Sizes rxm's completion queue, which must neither overrun nor exceed the device's. */
        {"FI_UNIVERSE_SIZE", params->job_size ? universe : NULL},
        /* Over TCP, rxm would post 4096 buffers of 16 KiB whatever the number of peers. */
        {"FI_OFI_RXM_MSG_RX_SIZE", "128"},
        /* The kernel sees all unmapping, which hooks do not. Slingshot has a module for that. */
        {"FI_MR_CACHE_MONITOR", access("/dev/kdreg2", F_OK) == 0 ? NULL : "userfaultfd"},
        /* With shared memory of its own, efa has no descriptor to wait on. */
        {"FI_EFA_ENABLE_SHM_TRANSFER", params->may_sleep ? "0" : NULL},
    };
    bool ours[ARRAY_LENGTH(defaults)];
    for (size_t i = 0; i < ARRAY_LENGTH(defaults); i++) {
        ours[i] = defaults[i][1] && !getenv(defaults[i][0]) &&
                  setenv(defaults[i][0], defaults[i][1], 0) == 0;
    }
    struct fi_info *offers = offers_get(0);
    for (size_t i = 0; i < ARRAY_LENGTH(defaults); i++) {
        if (ours[i]) {
            unsetenv(defaults[i][0]);
        }
    }
    return offers;
}

const char *provider_choose(const tutti_tl_params_t *params, provider_t *provider)
{
    const net_config_t *config = params->config;
    struct fi_info *offers = offers_get_first(params);
    struct fi_info *chosen = offers_choose(offers, params);
    if (!chosen) {
        fi_freeinfo(offers);
        return offers ? "no provider serves the devices of UCC_NET_DEVICES"
                      : "no provider has reliable tagged messages";
    }
    if (params->fabric_only && !offer_is_rdma(chosen)) {
        fi_freeinfo(offers);
        return "no provider drives an RDMA device";
    }
    provider->rdma = offer_is_rdma(chosen);
    struct fi_info *with_gpu =
        config->gpu_direct == GPU_DIRECT_NO ? NULL : offer_extend(chosen, FI_HMEM, NET_PIECE_BYTES);
    provider->gpu = net_gpu_decide(config, with_gpu != NULL, provider->rdma);
    struct fi_info *with_reads =
        net_zero_copy_decide(config, true, provider->rdma).gpu
            ? offer_extend(chosen, READ_CAPS | (provider->gpu.direct ? FI_HMEM : 0),
                           BULK_READ_BYTES)
            : NULL;
    provider->zero_copy = net_zero_copy_decide(config, with_reads != NULL, provider->rdma);
    provider->info = fi_dupinfo(with_reads ? with_reads : provider->gpu.direct ? with_gpu : chosen);
    provider->device = provider->info ? offer_device(provider->info) : NULL;
    fi_freeinfo(with_reads);
    fi_freeinfo(with_gpu);
    fi_freeinfo(offers);
    return provider->info ? NULL : "out of memory";
}
