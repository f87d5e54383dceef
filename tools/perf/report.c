#include "report.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#define COLUMN_WIDTH 12

typedef struct {
    void (*begin)(uint32_t ranks);
    void (*row)(const cell_t *cells, size_t n_cells);
    void (*note)(const char *text);
    void (*end)(void);
} format_t;

static const options_t *options;
static const format_t *format; /* NULL on all ranks but the first */

static unsigned traits(void)
{
    return options->operation ? options->operation->traits : OPERATION_REDUCES;
}

static const char *operation_name(void)
{
    return options->operation ? options->operation->name : "all";
}

static const char *datatype_name(void)
{
    return traits() & OPERATION_NO_DATA ? NULL : options->kernels ? "all" : options->datatype->name;
}

static void print_label(const char *label, const char *value)
{
    printf("%-24s%s\n", label, value ? value : "N/A");
}

static void print_iterations(const char *label, const size_t counts[2])
{
    printf("%s\n%-24s%zu\n%-24s%zu\n", label, "  small", counts[0], "  large", counts[1]);
}

static void table_begin(uint32_t ranks)
{
    bool can_be_in_place = !(traits() & (OPERATION_NO_DATA | OPERATION_LOCAL | OPERATION_EXCHANGE));

    printf("%-24s%c%s\n", "Collective:", toupper(operation_name()[0]), operation_name() + 1);
    print_label("Memory type:", options->memory_name);
    print_label("Datatype:", datatype_name());
    print_label("Reduction:", traits() & OPERATION_REDUCES ? options->op_name : NULL);
    print_label("Inplace:", !can_be_in_place ? NULL : options->in_place ? "1" : "0");
    if (options->seconds > 0) {
        printf("%-24s%g s\n", "Time for each size:", options->seconds);
    } else {
        print_iterations("Warmup:", options->warmup);
        print_iterations("Iterations:", options->iterations);
    }
    putchar('\n');
}

static int cell_width(const cell_t *cell)
{
    return !cell->is_shown ? 0 : cell->width ? cell->width : COLUMN_WIDTH;
}

static void print_groups(const cell_t *cells, size_t n_cells)
{
    int owed = 0; /* blanks, which the end of the line does without */

    for (size_t first = 0, next; first < n_cells; first = next) {
        int width = 0;
        for (next = first; next < n_cells && strcmp(cells[next].group, cells[first].group) == 0;) {
            width += cell_width(&cells[next++]);
        }
        if (width == 0) {
            continue;
        }
        char heading[64];
        const char *unit = options->nanoseconds ? ", ns" : ", us";
        int length = snprintf(heading, sizeof heading, "%s%s", cells[first].group,
                              cells[first].kind == CELL_SECONDS ? unit : "");
        int end = next - first == 1 ? width : (width + length) / 2 + COLUMN_WIDTH / 4;
        printf("%*s", owed + end, heading);
        owed = width - end;
    }
    putchar('\n');
}

static void print_titles(const cell_t *cells, size_t n_cells)
{
    bool has_titles = false;
    int owed = 0;

    for (const cell_t *cell = cells; cell < cells + n_cells; cell++) {
        owed += cell_width(cell);
        if (cell->is_shown && *cell->title) {
            printf("%*s", owed, cell->title);
            owed = 0;
            has_titles = true;
        }
    }
    fputs(has_titles ? "\n" : "", stdout);
}

static void table_row(const cell_t *cells, size_t n_cells)
{
    static bool has_heading;

    if (!has_heading) {
        print_groups(cells, n_cells);
        print_titles(cells, n_cells);
        has_heading = true;
    }
    for (const cell_t *cell = cells; cell < cells + n_cells; cell++) {
        double scale = cell->kind != CELL_SECONDS ? 1 : options->nanoseconds ? 1e9 : 1e6;
        if (!cell->is_shown) {
            continue;
        }
        if (cell->kind == CELL_TEXT || !isfinite(cell->number)) {
            printf(" %*s", cell_width(cell) - 1, cell->text ? cell->text : "N/A");
        } else {
            printf(" %*.*f", cell_width(cell) - 1, cell->kind == CELL_WHOLE ? 0 : 2,
                   cell->number * scale);
        }
    }
    putchar('\n');
    fflush(stdout);
}

static void table_note(const char *text)
{
    printf("\n%s\n", text);
}

static void table_end(void)
{
}

static const format_t table_format = {table_begin, table_row, table_note, table_end};

#if HAVE_JANSSON
#include <jansson.h>

#define JSON_FORMAT_VERSION 1

static json_t *document;

static void json_require(bool succeeded)
{
    if (!succeeded) {
        fail("cannot make the JSON output");
    }
}

static void json_begin(uint32_t ranks)
{
    const char *job = options->tune_file ? "tune" : options->kernels ? "kernels" : "measure";

    document = json_pack("{si ss ss ss sI ss ss? ss? sb sb sb ss? ss sb s[] s[]}", "format_version",
                         JSON_FORMAT_VERSION, "version", PACKAGE_VERSION, "job", job, "collective",
                         operation_name(), "ranks", (json_int_t)ranks, "memory_type",
                         options->memory_name, "datatype", datatype_name(), "reduction",
                         traits() & OPERATION_REDUCES ? options->op_name : NULL, "in_place",
                         options->in_place, "persistent", options->persistent, "triggered",
                         options->triggered, "wait", options->wait, "iteration_mode",
                         options->streaming ? "streaming" : "isolated", "checked", options->check,
                         "results", "notes");
    json_require(document);
}

static void json_row(const cell_t *cells, size_t n_cells)
{
    json_t *row = json_object();

    for (const cell_t *cell = cells; cell < cells + n_cells; cell++) {
        if (cell->kind == CELL_TEXT ? !cell->text : !isfinite(cell->number)) {
            continue;
        }
        json_t *value = cell->kind == CELL_TEXT      ? json_string(cell->text)
                        : cell->kind == CELL_WHOLE   ? json_integer(llround(cell->number))
                        : cell->kind == CELL_SECONDS ? json_real(cell->number * 1e6)
                                                     : json_real(cell->number);
        json_require(json_object_set_new(row, cell->key, value) == 0);
    }
    json_require(json_array_append_new(json_object_get(document, "results"), row) == 0);
}

static void json_note(const char *text)
{
    json_require(json_array_append_new(json_object_get(document, "notes"), json_string(text)) == 0);
}

static void json_end(void)
{
    json_require(json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(7)) == 0);
    putchar('\n');
    json_decref(document);
}

static const format_t json_format = {json_begin, json_row, json_note, json_end};
#else
#define json_format table_format /* --json has been refused */
#endif

void report_begin(const options_t *chosen, ucc_team_h team)
{
    options = chosen;
    if (uccx_team_rank(team) == 0) {
        format = options->json ? &json_format : &table_format;
        format->begin(uccx_team_size(team));
    }
}

void report_row(const cell_t *cells, size_t n_cells)
{
    if (format) {
        format->row(cells, n_cells);
    }
}

void report_note(const char *text_format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, text_format);
    vsnprintf(text, sizeof text, text_format, arguments);
    va_end(arguments);
    if (format) {
        format->note(text);
    }
}

void report_end(void)
{
    if (format) {
        format->end();
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fail("cannot write the results");
    }
}
