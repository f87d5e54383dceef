#include "traffic.h"

#include <stdlib.h>
#include <string.h>

#define MAX_SERIES 64
#define MAX_FILE_BYTES ((size_t)64 << 20)

/* The parameters of --gen, in the order of `keys`. */
enum { MIN, MAX, NAME, NREP, KIND, TOKEN_SIZE, NUM_TOKENS, GROUP_SIZE, SHUFFLE, N_KEYS };
static const char *const keys[] = {"min",        "max",        "name",           "nrep",    "kind",
                                   "token_size", "num_tokens", "tgt_group_size", "shuffle", NULL};

enum { GENERATOR_EXP, GENERATOR_FILE, GENERATOR_MATRIX };
static const struct {
    const char *name;
    unsigned keys, required;
} generators[] = {
    {"exp", 1 << MIN | 1 << MAX, MIN},
    {"file", 1 << NAME | 1 << NREP, NAME},
    {"matrix", (1 << N_KEYS) - (1 << NREP), KIND},
    {0},
};

enum { KIND_NORMAL, KIND_BIASED, KIND_RANDOM_GROUP, KIND_RANDOM_SIZE, N_KINDS };
static const char *const kinds[] = {
    "normal", "biased", "random_tgt_group", "random_tgt_group_random_msg_size", "0", "1", "2",
    "3",      NULL};

static traffic_t series(size_t first, size_t last, size_t factor)
{
    traffic_t traffic = {.loads = allocate(MAX_SERIES, sizeof(load_t))};
    for (size_t count = first; count <= last; count = count ? count * factor : 1) {
        traffic.loads[traffic.n_loads++].count = count;
    }
    return traffic;
}

static traffic_t of_matrices(uint64_t *matrices, size_t n_matrices, size_t cells)
{
    traffic_t traffic = {allocate(n_matrices, sizeof(load_t)), n_matrices, .matrices = matrices};
    for (size_t i = 0; i < n_matrices; i++) {
        double sum = 0;
        for (size_t cell = 0; cell < cells; cell++) {
            sum += (double)matrices[i * cells + cell];
        }
        traffic.loads[i] = (load_t){(size_t)(sum / (double)cells + 0.5), &matrices[i * cells]};
    }
    return traffic;
}

static char *read_file(const char *path, size_t *length)
{
    FILE *file = fopen(path, "re");
    char *text = allocate(MAX_FILE_BYTES + 2, 1);

    *length = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    if (!file || ferror(file)) {
        fail("cannot read %s: %m", path);
    }
    fclose(file);
    if (*length > MAX_FILE_BYTES || strlen(text) != *length) {
        refuse("%s is not a text file of up to %zu bytes", path, MAX_FILE_BYTES);
    }
    return text;
}

static traffic_t from_file(const char *path, size_t cells)
{
    size_t length, n_counts = 0, line_number = 0;
    char *text = read_file(path, &length), where[256];
    char *rest = text + (strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
    uint64_t *counts = allocate(length / 2 + 1, sizeof *counts);

    for (char *line; (line = strsep(&rest, "\n"));) {
        snprintf(where, sizeof where, "%.200s:%zu: a count", path, ++line_number);
        line[strcspn(line, "#")] = '\0';
        for (char *word; (word = strsep(&line, " \t\r,"));) {
            if (*word) {
                counts[n_counts++] = parse_number(where, word, 0, MAX_COUNT);
            }
        }
    }
    free(text);
    if (n_counts == 0 || n_counts % cells != 0) {
        refuse("%s has %zu counts, and this job needs %zu for each matrix", path, n_counts, cells);
    }
    return of_matrices(counts, n_counts / cells, cells);
}

static void shuffle(uint32_t *order, uint32_t length, uint64_t *random)
{
    for (uint32_t i = length; i > 1; i--) {
        *random = scramble(*random, i);
        uint32_t other = *random % i, last = order[i - 1];
        order[i - 1] = order[other];
        order[other] = last;
    }
}

static size_t parameter(const char *const *values, int key, size_t least, size_t most,
                        size_t fallback)
{
    return values[key] ? parse_number(keys[key], values[key], least, most) : fallback;
}

/* Each rank deals its tokens out to a group of receivers, as a mixture of experts does. */
static traffic_t from_tokens(const char *const *values, uint32_t ranks, uint64_t random)
{
    size_t kind = choose("kind", values[KIND], kinds, sizeof *kinds) % N_KINDS;
    size_t token_size = parameter(values, TOKEN_SIZE, 1, 1 << 20, 16);
    size_t n_tokens = parameter(values, NUM_TOKENS, 1, 1 << 20, 2048);
    size_t group = parameter(values, GROUP_SIZE, 1, ranks, (ranks + 1) / 2);
    size_t cells = multiply(ranks, ranks);
    uint64_t *matrix = allocate(cells, sizeof *matrix);
    uint32_t *receivers = allocate(ranks, sizeof *receivers);

    group = kind == KIND_NORMAL ? ranks : group;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        receivers[rank] = rank;
    }
    if (parameter(values, SHUFFLE, 0, 1, 0)) {
        shuffle(receivers, ranks, &random);
    }
    for (size_t sender = 0; sender < ranks; sender++) {
        if (kind >= KIND_RANDOM_GROUP) {
            shuffle(receivers, ranks, &random);
        }
        for (size_t token = 0; token < n_tokens; token++) {
            random = scramble(random, token);
            size_t member = (kind == KIND_RANDOM_SIZE ? random : token) % group;
            matrix[sender * ranks + receivers[member]] += token_size;
        }
    }
    free(receivers);
    return of_matrices(matrix, 1, cells);
}

static size_t read_generator(char *spec, const char **values)
{
    size_t generator = choose("--gen", strsep(&spec, ":"), generators, sizeof *generators);

    for (char *value; (value = strsep(&spec, "@"));) {
        const char *name = strsep(&value, "=");
        size_t key = choose("a parameter of --gen", name, keys, sizeof *keys);
        if (!value || !(generators[generator].keys >> key & 1)) {
            refuse(value ? "--gen %s takes no %s" : "--gen %s needs a value for %s",
                   generators[generator].name, name);
        }
        values[key] = value;
    }
    if (!values[generators[generator].required]) {
        refuse("--gen %s needs %s=", generators[generator].name,
               keys[generators[generator].required]);
    }
    return generator;
}

traffic_t traffic_make(const options_t *options, uint32_t ranks)
{
    const char *values[N_KEYS] = {0};
    traffic_t traffic;

    if (options->operation->traits & OPERATION_NO_DATA) {
        return series(0, 0, options->factor);
    }
    if (!options->generator) {
        return series(options->first_count, options->last_count, options->factor);
    }
    size_t length = strlen(options->generator);
    char *spec = memcpy(allocate(length + 1, 1), options->generator, length);
    size_t generator = read_generator(spec, values);
    if (generator == GENERATOR_EXP) {
        size_t first = parameter(values, MIN, 0, MAX_COUNT, 0);
        traffic = series(first, parameter(values, MAX, first, MAX_COUNT, first), options->factor);
    } else if (options->operation->coll_type != UCC_COLL_TYPE_ALLTOALLV || options->in_place) {
        refuse("--gen %s is for -c alltoallv, without -i", generators[generator].name);
    } else if (generator == GENERATOR_FILE) {
        traffic = from_file(values[NAME], multiply(ranks, ranks));
    } else {
        traffic = from_tokens(values, ranks, options->seed);
    }
    traffic.repeats = parameter(values, NREP, 1, MAX_ITERATIONS, 0);
    free(spec);
    return traffic;
}

void traffic_free(traffic_t *traffic)
{
    free(traffic->matrices);
    free(traffic->loads);
}
