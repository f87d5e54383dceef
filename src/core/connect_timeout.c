#include "bootstrap/timeout.h"

#include "core/settings.h"

ucc_status_t context_config_connect_timeout(ucc_context_config_h config, double *seconds)
{
    const core_config_t *core;
    ucc_status_t status = settings_core(config->settings, &core);
    if (status == UCC_OK) {
        *seconds = core->connect_timeout;
    }
    return status;
}
