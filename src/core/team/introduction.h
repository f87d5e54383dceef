/*
 * A transport that opens late has no address when contexts meet. The first team to join two such
 * strangers gathers its members' addresses, in the rounds of its agreement. Under the lock.
 */
#ifndef TUTTI_CORE_TEAM_INTRODUCTION_H
#define TUTTI_CORE_TEAM_INTRODUCTION_H

#include "core/team/team.h"

/* Opens what the team needs to reach its members, or fails the team. */
ucc_status_t introduction_open(team_t *team);
bool introduction_is_needed(const team_t *team);

/* Zeroed room for `bytes` of each member, with this rank's address first. The caller frees it. */
ucc_status_t introduction_begin(const team_t *team, size_t bytes, char **addresses);
/* Address i is that of the member i ranks before this one. */
ucc_status_t introduction_end(team_t *team, size_t bytes, const char *addresses);

#endif
