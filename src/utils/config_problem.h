/* Says what is wrong with a user's text, and what they may have meant. */
#pragma once

#include "ucc/api/ucc_status.h"
#include "utils/common.h"

typedef struct {
    char text[512];
} problem_t;

/* Returns UCC_ERR_INVALID_PARAM. */
ucc_status_t problem_set(problem_t *problem, const char *format, ...) TUTTI_PRINTF_LIKE(2);

#define NEAREST_MAX_CHOICES 3
#define NEAREST_MAX_LENGTH 96

/* Collects the valid choices that are fewest edits from a word. Start with only `word` set. */
typedef struct {
    const char *word;
    unsigned distance, count;
    char choices[NEAREST_MAX_CHOICES][NEAREST_MAX_LENGTH];
} nearest_t;

void nearest_consider(nearest_t *nearest, const char *choice);
/* "'rnig' is not a known <what>; did you mean ring?" Returns UCC_ERR_INVALID_PARAM. */
ucc_status_t nearest_explain(const nearest_t *nearest, const char *what, problem_t *problem);
