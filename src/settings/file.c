/* ucc.conf: NAME=value lines with full variable names. */
#include "settings/store.h"
#include "utils/ascii.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if HAVE_INIH
#include <ini.h>

#define FORMAT_VERSION 1

typedef struct {
    settings_t *settings;
    char *rest;       /* of the file; NULL at its end */
    char *line;       /* the current one, whole */
    unsigned number;  /* of that line */
    bool unexplained; /* that line is neither a comment nor a section, nor yet a setting */
    ucc_status_t status;
} parser_t;

/*
 * inih's line buffer is too short for a tuned TUNE value, and its size is shared with the
 * application. So inih sees the start of each line, and values are taken from the whole.
 */
static char *next_line(char *buffer, int capacity, void *stream)
{
    parser_t *parser = stream;
    if (parser->unexplained) {
        log_warn_once("%s:%u: ignoring '%.100s': expected NAME=value", parser->settings->file,
                      parser->number, parser->line);
    }
    if (!parser->rest || parser->status != UCC_OK) {
        return NULL;
    }
    char *end = parser->rest + strcspn(parser->rest, "\r\n");
    parser->line = parser->rest + strspn(parser->rest, " \t");
    parser->rest = !*end ? NULL : end + (strncmp(end, "\r\n", 2) == 0 ? 2 : 1);
    *end = '\0';
    parser->number++;
    char first = parser->line[0];
    parser->unexplained = first == '[' ? !strchr(parser->line, ']') : !strchr("#;", first);
    snprintf(buffer, capacity, "%s", parser->line);
    return buffer;
}

/* Without a trailing comment or quotes. In TUNE rules, a '#' may start the next rule instead. */
static char *line_value(char *line, bool is_tune)
{
    char *value = line + strcspn(line, "=:") + 1;
    char *start = value + strspn(value, " \t");
    char *quote = *start == '"' || *start == '\'' ? strchr(start + 1, *start) : NULL;
    if (quote && strchr("#;", quote[1 + strspn(quote + 1, " \t")])) {
        *quote = '\0';
        return start + 1;
    }
    for (char *mark = value; (mark = strpbrk(mark, "#;")); mark++) {
        bool may_start_rule = *mark == '#' && is_tune;
        if (ascii_is_space(mark[-1]) && !(may_start_rule && tune_starts_with_rule(mark + 1))) {
            *mark = '\0';
            break;
        }
    }
    return value;
}

static ucc_status_t check_version(const parser_t *parser, char *value)
{
    char *end;
    unsigned long version = strtoul(value, &end, 10);
    if (version == FORMAT_VERSION && !end[strspn(end, " \t")]) {
        return UCC_OK;
    }
    log_error("%s:%u: the file has format version '%.32s', and this library reads only version %d",
              parser->settings->file, parser->number, value, FORMAT_VERSION);
    return UCC_ERR_NOT_SUPPORTED;
}

/* Under [team_size=8-16], rules are limited to those teams and join the file's earlier rules. */
static ucc_status_t add_team_rules(settings_t *settings, origin_t origin, const char *name,
                                   char *rules, const char *team_sizes)
{
    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (!stream) {
        return UCC_ERR_NO_MEMORY;
    }
    entry_t *earlier = NULL;
    tutti_list_for_each(link, &settings->entries) {
        entry_t *entry = entry_of(link);
        if (entry->origin.source == SOURCE_FILE && entry->origin.prefixed == origin.prefixed &&
            strcmp(entry->name, name) == 0) {
            earlier = entry;
        }
    }
    bool written = fputs(earlier ? earlier->value : "", stream) >= 0;
    for (const char *rule; (rule = strsep(&rules, "#"));) {
        written &= fprintf(stream, "%s%s:[%s]", ftell(stream) > 0 ? "#" : "", rule, team_sizes) > 0;
    }
    if (earlier) {
        settings_remove(settings, earlier);
    }
    written &= fclose(stream) == 0;
    ucc_status_t status =
        written && text ? settings_add(settings, origin, name, text) : UCC_ERR_NO_MEMORY;
    free(text);
    return status;
}

static ucc_status_t add_line(parser_t *parser, const char *section, const char *written_name)
{
    settings_t *settings = parser->settings;
    char variable[SETTING_NAME_BYTES];
    if (strncmp(written_name, "export ", 7) == 0) {
        written_name += 7 + strspn(written_name + 7, " ");
    }
    settings_full_name(NULL, written_name, variable);
    origin_t origin = {.source = SOURCE_FILE, .line = parser->number};
    const char *name = settings_own_name(settings, variable, &origin.prefixed);
    if (!name) {
        if (!strstr(variable, "_UCC_")) { /* which would be another client's */
            log_warn_once("%s:%u: ignoring '%s': names start with UCC_", settings->file,
                          parser->number, written_name);
        }
        return UCC_OK;
    }
    bool is_tune = strcmp(strrchr(variable, '_'), "_TUNE") == 0;
    char *value = line_value(parser->line, is_tune);
    if (strcmp(name, "CONFIG_VERSION") == 0) {
        return check_version(parser, value);
    }
    if (!strchr(section, '=')) {
        return settings_add(settings, origin, name, value);
    }
    char key[16], team_sizes[32], more;
    if (is_tune && sscanf(section, " %15[^= ] = %31s %c", key, team_sizes, &more) == 2 &&
        ascii_case_equal(key, "team_size")) {
        return add_team_rules(settings, origin, name, value, team_sizes);
    }
    log_warn_once("%s: ignoring settings in sections with conditions, other than TUNE rules under "
                  "[team_size=...]",
                  settings->file);
    log_info("%s:%u: ignoring %s", settings->file, parser->number, variable);
    return UCC_OK;
}

static int on_setting(void *user, const char *section, const char *name, const char *value)
{
    parser_t *parser = user;
    if (value && *name && strpbrk(parser->line, "=:")) {
        parser->unexplained = false;
        parser->status = add_line(parser, section, name);
    }
    return true;
}

static ucc_status_t parse_text(settings_t *settings, char *text, size_t length)
{
    if (length > SETTINGS_FILE_MAX_BYTES) {
        return log_invalid("%s is larger than the limit of %zu bytes", settings->file,
                           SETTINGS_FILE_MAX_BYTES);
    }
    if (memchr(text, '\0', length)) {
        return log_invalid("%s has zero bytes in it: save it as UTF-8 text", settings->file);
    }
    text[length] = '\0';
    parser_t parser = {settings, .rest = text + (strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0)};
    return ini_parse_stream(next_line, &parser, on_setting, &parser) < 0 ? UCC_ERR_NO_MEMORY
                                                                         : parser.status;
}
#else
static ucc_status_t parse_text(settings_t *settings, char *text, size_t length)
{
    log_warn_once("ignoring %s: this library was built without inih, which reads such files",
                  settings->file);
    return UCC_OK;
}
#endif

/* Only a file that the caller passed has to be there. */
static ucc_status_t unreadable(const settings_t *settings)
{
    if (settings->file_given) {
        log_error("cannot read the configuration file %s: %s", settings->file, strerror(errno));
        return UCC_ERR_NOT_FOUND;
    }
    log_warn_once("cannot read the configuration file %s: %s", settings->file, strerror(errno));
    return UCC_OK;
}

static ucc_status_t read_file(settings_t *settings)
{
    FILE *file = fopen(settings->file, "re");
    if (!file) {
        return unreadable(settings);
    }
    ucc_status_t status = UCC_ERR_NO_MEMORY;
    char *text = malloc(SETTINGS_FILE_MAX_BYTES + 1);
    if (text) {
        size_t length = fread(text, 1, SETTINGS_FILE_MAX_BYTES + 1, file);
        status = ferror(file) ? unreadable(settings) : parse_text(settings, text, length);
    }
    free(text);
    fclose(file);
    return status;
}

/* Empty if there is none. */
static const char *default_path(char path[PATH_MAX])
{
    const char *home = secure_getenv("HOME");
    if (home && snprintf(path, PATH_MAX, "%s/ucc.conf", home) < PATH_MAX &&
        access(path, F_OK) == 0) {
        return path;
    }
    const char *library = plugin_library_path();
    int length = snprintf(path, PATH_MAX, "%.*s/../share/ucc.conf",
                          (int)(strrchr(library, '/') - library), library);
    return length < PATH_MAX && access(path, F_OK) == 0 ? path : "";
}

ucc_status_t settings_read_file(settings_t *settings)
{
    if (!settings->file) {
        char buffer[PATH_MAX];
        const char *path =
            settings_value(settings, NULL, settings_find_field(NULL, "CONFIG_FILE")).text;
        path = ascii_case_equal(path, "auto") ? default_path(buffer) : path;
        if (*path && !(settings->file = strdup(path))) {
            return UCC_ERR_NO_MEMORY;
        }
    }
    return settings->file && *settings->file ? read_file(settings) : UCC_OK;
}
