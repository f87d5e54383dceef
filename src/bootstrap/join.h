/* The newcomer's side of a join. */
#pragma once

#include "ucc/api/uccx.h"

/* Makes a context, and a team with the members of a running job. After an error there is neither.
 */
ucc_status_t join_job(const uccx_params_t *params, ucc_lib_h lib, ucc_context_config_h config,
                      ucc_context_h *context, ucc_team_h *team);
