/* Rank 0's output: a table in UCC's layout, or one JSON document. */
#ifndef TUTTI_PERF_REPORT_H
#define TUTTI_PERF_REPORT_H

#include "options.h"

typedef enum { CELL_WHOLE, CELL_DECIMAL, CELL_SECONDS, CELL_TEXT } cell_kind_t;

typedef struct {
    const char *key;           /* in JSON, which has every cell that applies */
    const char *group, *title; /* in the table; neighbours with one group share its heading */
    bool is_shown;
    cell_kind_t kind;
    double number; /* NAN where it does not apply */
    const char *text;
    int width; /* in the table, unless 0 */
} cell_t;

void report_begin(const options_t *chosen, ucc_team_h team);
/* Every row has the same cells. */
void report_row(const cell_t *cells, size_t n_cells);
/* A line below the table; in JSON, an entry of "notes". */
__attribute__((format(printf, 1, 2))) void report_note(const char *format, ...);
void report_end(void);

#endif
