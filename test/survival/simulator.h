/* Ranks that shrink their team again and again, under delays, losses, deaths, cuts and heals. */
#pragma once

#include <stdint.h>

/* Ways to break the protocol, which the simulator must catch. */
typedef enum {
    FLAW_NONE,
    FLAW_NO_MAJORITY,
    FLAW_SILENCE_IS_DEATH,
    FLAW_FORGETS_EARLIER_TEAMS,
    FLAW_FORGETS_ACCEPTED_VALUE,
    FLAW_NEVER_REPEATS,
    FLAW_IGNORES_DEATHS,
} flaw_t;

typedef struct {
    long schedules, with_team;
    long with_majority;  /* one stayed connected, and was not split by a decision */
    long split_and_lost; /* a decision left out part of it, and later faults ended the rest */
    long forks;          /* one team took two decisions, after voters had gone */
    long decisions, deaths, cuts, heals, left_out, messages;
} tally_t;

/* Runs one schedule, and returns the promise that it broke, or NULL. */
const char *simulate(uint64_t seed, flaw_t flaw, tally_t *tally);
