#include "tune_file.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define VERSION_NAME "UCC_CONFIG_VERSION"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define BLOCK_START "# Tuned by ucc_perftest: "
#define BLOCK_END "[general]"
#define MAX_COLLECTIVES 16
#define MAX_FILE_BYTES (1 << 20)

struct tune_file {
    char *path;
    ucc_memory_type_t memory;
    uint32_t ranks;
    char headings[MAX_COLLECTIVES][96]; /* of the blocks that this run replaces */
    unsigned n_headings, n_rules;
    const char *collective;
    bool block_is_open;
    FILE *blocks;
    char *blocks_text;
    size_t blocks_length;
};

void tune_variable(const char *component, char *variable, size_t capacity)
{
    snprintf(variable, capacity, "%s_TUNE", component);
    for (; *variable; variable++) {
        *variable = (char)(*variable == '/' ? '_' : toupper((unsigned char)*variable));
    }
}

const char *tune_memory_name(ucc_memory_type_t memory)
{
    return memory == UCC_MEMORY_TYPE_HOST   ? "host"
           : memory == UCC_MEMORY_TYPE_CUDA ? "cuda"
                                            : "cuda_managed";
}

/* Empty if there is no such file. */
static char *read_existing(const char *path, mode_t *mode)
{
    char *text = allocate(MAX_FILE_BYTES + 1, 1);
    struct stat status;

    if (stat(path, &status) != 0 && errno == ENOENT) {
        mode_t mask = umask(0);
        umask(mask);
        *mode = 0666 & ~mask;
        return text;
    }
    if (access(path, R_OK | W_OK) != 0) {
        fail("cannot change %s: %m", path);
    }
    FILE *file = S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    size_t length = file ? fread(text, 1, MAX_FILE_BYTES, file) : 0;
    if (!file || ferror(file) || length != (size_t)status.st_size || strlen(text) != length) {
        fail("%s is not a text file of up to %d bytes", path, MAX_FILE_BYTES);
    }
    fclose(file);
    *mode = status.st_mode & 07777;
    return text;
}

static bool line_is(const char *line, const char *text)
{
    size_t length = strlen(text);
    return strncasecmp(line, text, length) == 0 && !line[length + strspn(line + length, " \t\r")];
}

static bool is_version_line(const tune_file_t *file, const char *line)
{
    size_t length = strlen(VERSION_NAME);
    if (strncasecmp(line, VERSION_NAME, length) != 0 || isalnum((unsigned char)line[length])) {
        return false;
    }
    if (strtol(line + length + strspn(line + length, " \t=:\"'"), NULL, 10) != FORMAT_VERSION) {
        fail("%s has another format version than %d, and is left as it is", file->path,
             FORMAT_VERSION);
    }
    return true;
}

static bool is_replaced_heading(const tune_file_t *file, const char *line)
{
    for (unsigned i = 0; i < file->n_headings; i++) {
        if (line_is(line, file->headings[i])) {
            return true;
        }
    }
    return false;
}

/* In a block, a line of any other form is the user's own. */
static bool is_generated(const char *line)
{
    return strncmp(line, "[team_size=", 11) == 0 || line_is(line, BLOCK_END) ||
           (strncmp(line, "UCC_", 4) == 0 && strstr(line, "_TUNE=") && strstr(line, ":inf:@"));
}

/* Returns the new contents. */
static char *merge(const tune_file_t *file, mode_t *mode, size_t *length)
{
    char *old = read_existing(file->path, mode), *text;
    char *rest = old + (strncmp(old, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0);
    FILE *out = open_memstream(&text, length);
    bool in_replaced_block = false;

    if (!out) {
        fail("out of memory");
    }
    fprintf(out, "%s=%d\n", VERSION_NAME, FORMAT_VERSION);
    for (const char *line; (line = strsep(&rest, "\n")) && (rest || *line);) {
        const char *start = line + strspn(line, " \t");
        if (is_replaced_heading(file, start)) {
            in_replaced_block = true;
        } else if (in_replaced_block && is_generated(start)) {
            in_replaced_block = !line_is(start, BLOCK_END);
        } else if (!is_version_line(file, start)) {
            in_replaced_block &= *start != '[' && !strstr(start, BLOCK_START);
            fprintf(out, "%s\n", line);
        }
    }
    fputs(file->blocks_text ? file->blocks_text : "", out);
    if (fclose(out) != 0 || *length > MAX_FILE_BYTES) {
        fail("%s would be longer than %d bytes, and is left as it is", file->path, MAX_FILE_BYTES);
    }
    free(old);
    return text;
}

static void write_file(const tune_file_t *file, bool is_rehearsal)
{
    mode_t mode;
    size_t length;
    char *text = merge(file, &mode, &length), *draft;

    if (asprintf(&draft, "%s.XXXXXX", file->path) < 0) {
        fail("out of memory");
    }
    int fd = mkstemp(draft);
    FILE *out = fd >= 0 ? fdopen(fd, "w") : NULL;
    bool done = out && fchmod(fd, mode) == 0 && fwrite(text, 1, length, out) == length &&
                fflush(out) == 0 && fsync(fd) == 0 && fclose(out) == 0 &&
                (is_rehearsal ? unlink(draft) : rename(draft, file->path)) == 0;
    if (!done) {
        const char *cause = strerror(errno);
        if (fd >= 0) {
            unlink(draft);
        }
        fail("cannot write %s: %s", file->path, cause);
    }
    free(draft);
    free(text);
}

tune_file_t *tune_file_open(const char *path, ucc_memory_type_t memory, uint32_t ranks)
{
    tune_file_t *file = allocate(1, sizeof *file);
    char *target = realpath(path, NULL); /* so that a symbolic link stays one */

    *file = (tune_file_t){.path = target ? target : strdup(path), .memory = memory, .ranks = ranks};
    file->blocks = open_memstream(&file->blocks_text, &file->blocks_length);
    if (!file->path || !file->blocks || fflush(file->blocks) != 0) {
        fail("out of memory");
    }
    write_file(file, true);
    return file;
}

static void close_block(tune_file_t *file)
{
    if (file->block_is_open) {
        fputs(BLOCK_END "\n", file->blocks);
    }
    file->block_is_open = false;
}

void tune_file_start_collective(tune_file_t *file, const char *collective)
{
    close_block(file);
    file->collective = collective;
    snprintf(file->headings[file->n_headings++], sizeof *file->headings,
             BLOCK_START "%s, %s memory, %u ranks", collective, tune_memory_name(file->memory),
             file->ranks);
}

/* Under a team_size section, rules join those before them instead of replacing them. */
void tune_file_add_rule(tune_file_t *file, const char *component, const char *algorithm,
                        size_t first_bytes, size_t last_bytes)
{
    char variable[64], last[24] = "inf";

    if (!file->block_is_open) {
        fprintf(file->blocks, "%s\n[team_size=%u]\n", file->headings[file->n_headings - 1],
                file->ranks);
    }
    file->block_is_open = true;
    if (last_bytes != SIZE_MAX) {
        snprintf(last, sizeof last, "%zu", last_bytes);
    }
    tune_variable(component, variable, sizeof variable);
    fprintf(file->blocks, "UCC_%s=%s:%s:%zu-%s:inf:@%s\n", variable, file->collective,
            tune_memory_name(file->memory), first_bytes, last, algorithm);
    file->n_rules++;
}

unsigned tune_file_commit(tune_file_t *file)
{
    unsigned n_rules = file->n_rules;

    close_block(file);
    if (fclose(file->blocks) != 0) {
        fail("out of memory");
    }
    write_file(file, false);
    free(file->blocks_text);
    free(file->path);
    free(file);
    return n_rules;
}
