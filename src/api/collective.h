/* What the calls on messages share with those on collectives. */
#pragma once

#include "wrappers/prepare.h"

/* ucc_collective_init, with a builder in place of the usual steps. */
ucc_status_t request_create(team_t *team, ucc_coll_args_t *args, request_builder_t builder,
                            void *data, ucc_coll_req_h *request);

/* UCC's own way to send is a broadcast from the first of two ranks. */
bool message_is_broadcast(const ucc_coll_args_t *args, const team_t *team);
ucc_status_t message_init_broadcast(ucc_coll_args_t *args, ucc_coll_req_h *request, team_t *team);
