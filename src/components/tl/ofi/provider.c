#include "components/tl/ofi/provider.h"

#include <net/if.h>
#include <string.h>

/* Both the headers and the library that is loaded must know it. */
static uint32_t api_version(void)
{
    uint32_t compiled = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
    return fi_version() < compiled ? fi_version() : compiled;
}

static struct fi_info *offers_get(bool with_gpu_memory)
{
    struct fi_info *hints = fi_allocinfo(), *offers = NULL;
    if (!hints) {
        return NULL;
    }
    hints->caps = FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM |
                  (with_gpu_memory ? FI_HMEM : 0);
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                  FI_MR_ENDPOINT | (with_gpu_memory ? FI_MR_HMEM : 0);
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

static bool offer_is_usable(const struct fi_info *offer, const char *devices)
{
    const struct sockaddr_in6 *source = offer->src_addr;
    /* A socket provider that finds no interface still makes an offer, under its own name. */
    if (!source && strcmp(offer_device(offer), offer->fabric_attr->prov_name) == 0) {
        return false;
    }
    if (offer->addr_format == FI_SOCKADDR_IN6 && source && !offer_is_rdma(offer) &&
        IN6_IS_ADDR_LINKLOCAL(&source->sin6_addr)) {
        return false;
    }
    return offer->ep_attr->max_msg_size >= sizeof(packet_header_t) + PACKET_LEAST_BYTES &&
           (devices_are_open(devices) || nic_is_named(devices, offer_device(offer)) ||
            (offer->domain_attr->name && nic_is_named(devices, offer->domain_attr->name)));
}

/* libfabric lists the best provider first. `name` and `device` may be NULL, for any. */
static struct fi_info *offers_find(struct fi_info *offers, const char *devices, const char *name,
                                   const char *device)
{
    for (struct fi_info *offer = offers; offer; offer = offer->next) {
        if (offer_is_usable(offer, devices) &&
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
             offer = offers_find(offer->next, params->net_devices, name, NULL)) {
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
    const char *devices = params->net_devices;
    struct fi_info *first = offers_find(offers, devices, NULL, NULL);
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
    first = offers_find(first, devices, name, device);
    struct fi_info *offer = first;
    while (offer && !offer_reaches_job(offer, params)) {
        offer = offers_find(offer->next, devices, name, device);
    }
    return offer ? offer : first;
}

const char *provider_choose(const tutti_tl_params_t *params, provider_t *provider)
{
    const net_config_t *config = params->config;
    struct fi_info *offers = offers_get(false);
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
    /* Asked second, so that asking for GPU memory never changes the provider or the device. */
    struct fi_info *gpu_offers = config->gpu_direct == GPU_DIRECT_NO ? NULL : offers_get(true);
    struct fi_info *with_gpu =
        offers_find(gpu_offers, NULL, chosen->fabric_attr->prov_name, offer_device(chosen));
    bool takes = with_gpu && with_gpu->ep_attr->max_msg_size >= NET_PIECE_BYTES;
    provider->gpu = net_gpu_decide(config, takes, offer_is_rdma(chosen));
    provider->info = fi_dupinfo(provider->gpu.direct ? with_gpu : chosen);
    provider->device = provider->info ? offer_device(provider->info) : NULL;
    fi_freeinfo(gpu_offers);
    fi_freeinfo(offers);
    return provider->info ? NULL : "out of memory";
}
