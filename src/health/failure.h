/* How a team fails: once, with one line that says why, and on every rank. All under the lock. */
#pragma once

#include "health/health.h"

/*
 * Marks the team, logs, and tells the other members. Its pending requests end at the next progress.
 * `lost` is the peer that is gone, if that is the cause. Returns the team's status, which is that
 * of its first failure.
 */
COLD ucc_status_t team_fail(team_t *team, ucc_status_t status, const tutti_peer_t *lost,
                            const char *format, ...) TUTTI_PRINTF_LIKE(4);
/* A failure that a peer reported. */
void team_adopt_failure(team_t *team, const failure_t *failure);
void team_tell_peers(team_t *team);

/* These fail the task's team; they are described with tutti_services_t. */
COLD ucc_status_t task_fail(const tutti_task_t *task, const tutti_peer_t *peer, ucc_status_t status,
                            const char *format, ...) TUTTI_PRINTF_LIKE(4);
COLD ucc_status_t task_mismatch(const tutti_task_t *task, const tutti_peer_t *peer,
                                uint64_t signature);
COLD ucc_status_t task_wrong_length(const tutti_task_t *task, const tutti_peer_t *peer, size_t sent,
                                    size_t expected);

/* A posted collective, pending or not, for which a peer had another signature. */
ucc_status_t team_fail_mismatch(team_t *team, const history_entry_t *mine, const tutti_peer_t *peer,
                                uint64_t signature);
ucc_status_t team_fail_lost(team_t *team, const char *operation, const tutti_peer_t *peer);
const char *team_failure_reason(const team_t *team);

const failure_t *failed_team_find(const context_t *context, uint64_t team_key);
void failed_team_add(context_t *context, const failure_t *failure);
