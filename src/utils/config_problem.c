#include "utils/config_problem.h"

#include "utils/ascii.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

ucc_status_t problem_set(problem_t *problem, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem->text, sizeof(problem->text), format, arguments);
    va_end(arguments);
    return UCC_ERR_INVALID_PARAM;
}

static bool same_letter(char a, char b)
{
    return ascii_lower(a) == ascii_lower(b);
}

/* Insertions, deletions, replacements and swaps of neighbours count one each. */
static unsigned edit_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, NEAREST_MAX_LENGTH), b_length = strnlen(b, NEAREST_MAX_LENGTH);
    uint8_t edits[NEAREST_MAX_LENGTH + 1][NEAREST_MAX_LENGTH + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t least = size_max(i, j);
            if (i > 0 && j > 0) {
                least = size_min(edits[i - 1][j], edits[i][j - 1]) + 1;
                least = size_min(least, edits[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1])) {
                least = size_min(least, edits[i - 2][j - 2] + 1);
            }
            edits[i][j] = least;
        }
    }
    return edits[a_length][b_length];
}

void nearest_consider(nearest_t *nearest, const char *choice)
{
    unsigned distance = edit_distance(nearest->word, choice);
    if (nearest->count == 0 || distance < nearest->distance) {
        nearest->distance = distance;
        nearest->count = 0;
    }
    if (distance > nearest->distance || nearest->count == NEAREST_MAX_CHOICES) {
        return;
    }
    for (unsigned i = 0; i < nearest->count; i++) {
        if (strcmp(nearest->choices[i], choice) == 0) {
            return;
        }
    }
    snprintf(nearest->choices[nearest->count++], NEAREST_MAX_LENGTH, "%s", choice);
}

ucc_status_t nearest_explain(const nearest_t *nearest, const char *what, problem_t *problem)
{
    unsigned count = nearest->count;
    if (count == 0) {
        return problem_set(problem, "'%.96s' is not a known %s", nearest->word, what);
    }
    return problem_set(problem, "'%.96s' is not a known %s; did you mean %s%s%s%s%s?",
                       nearest->word, what, nearest->choices[0], count > 2 ? ", " : "",
                       count > 2 ? nearest->choices[1] : "", count > 1 ? " or " : "",
                       count > 1 ? nearest->choices[count - 1] : "");
}
