/* cl/basic: offers each transport's own collectives. */
#include "components/cl/cl.h"

#include <stdlib.h>

static ucc_status_t basic_team_create(const cl_params_t *params, void **team)
{
    cl_params_t *copy = malloc(sizeof(*copy));
    if (!copy) {
        return UCC_ERR_NO_MEMORY;
    }
    *copy = *params;
    *team = copy;
    return UCC_OK;
}

static void basic_offer(void *team, coll_kind_t kind, offers_t *offers)
{
    const cl_params_t *params = team;
    for (unsigned i = 0; i < params->n_transports; i++) {
        const cl_transport_t *transport = &params->transports[i];
        if (transport->has_team) {
            transport->context->iface->offer(transport->team, kind, offers);
        }
    }
}

static const config_field_t basic_fields[] = {{0}};

static const cl_iface_t basic_iface = {
    .component = {.layer = LAYER_CL, .name = "cl/basic", .score = 10, .config = {basic_fields, 0}},
    .team_create = basic_team_create,
    .team_destroy = free,
    .offer = basic_offer,
};

COMPONENT_EXPORT(basic_iface);
