#include "common.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define EXIT_USAGE 2

static void say(const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    fflush(stdout);
    fprintf(stderr, "ucc_perftest: %s\n", text);
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    _Exit(EXIT_FAILURE); /* collectives may be running, so nothing is torn down */
}

bool is_first_rank(void)
{
    const char *rank = getenv("UCC_RANK");
    rank = rank ? rank : getenv("PMIX_RANK");
    return !rank || strtol(rank, NULL, 10) == 0;
}

void refuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (is_first_rank()) {
        say(format, arguments);
    }
    va_end(arguments);
    _Exit(EXIT_USAGE);
}

void require(ucc_status_t status, const char *what)
{
    if (status != UCC_OK) {
        fail("%s failed: %s", what, ucc_status_string(status));
    }
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        fail("cannot allocate %zu items of %zu bytes", count, size);
    }
    return memory;
}

size_t multiply(size_t a, size_t b)
{
    size_t product;
    if (__builtin_mul_overflow(a, b, &product) || product > SIZE_MAX / 4) {
        fail("%zu times %zu is too large", a, b);
    }
    return product;
}

size_t parse_number(const char *what, const char *text, size_t least, size_t most)
{
    static const char units[] = "KMGT";
    char *end;

    errno = 0;
    long long number = strtoll(text, &end, 10);
    bool is_valid = end != text && errno == 0 && number >= 0;
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    unsigned shift = unit ? 10 * (unit - units + 1) : 0;
    if (unit) {
        end += toupper((unsigned char)end[1]) == 'B' ? 2 : 1;
    }
    if (!is_valid || end[strspn(end, " \t")] || (size_t)number > most >> shift ||
        (size_t)number << shift < least) {
        refuse("%s takes a number from %zu to %zu, not '%.64s'", what, least, most, text);
    }
    return (size_t)number << shift;
}

uint64_t scramble(uint64_t seed, uint64_t value)
{
    uint64_t x = seed * 0xd1342543de82ef95u + (value + 1) * 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 31) * 0xd1342543de82ef95u;
    return x ^ x >> 29;
}

static int ascending(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

void sort_numbers(double *numbers, size_t count)
{
    qsort(numbers, count, sizeof *numbers, ascending);
}

void override_setting(const char *name, const char *value)
{
    char variable[128];
    int length = snprintf(variable, sizeof variable, ENV_PREFIX "_UCC_%s", name);
    if (length >= (int)sizeof variable || setenv(variable, value, 1) != 0) {
        fail("cannot set %s", variable);
    }
}

void team_barrier(ucc_team_h team)
{
    require(uccx_run(&(ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_BARRIER}, team), "a barrier");
}

void team_reduce(ucc_team_h team, double *values, size_t count, ucc_reduction_op_t op)
{
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS,
        .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
        .coll_type = UCC_COLL_TYPE_ALLREDUCE,
        .dst.info = {values, count, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST},
        .op = op,
    };
    require(uccx_run(&args, team), "collecting the results");
}

void team_allgather(ucc_team_h team, const void *own, void *all, size_t bytes)
{
    ucc_coll_args_t args = {
        .coll_type = UCC_COLL_TYPE_ALLGATHER,
        .src.info = {(void *)own, bytes, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST},
        .dst.info = {all, bytes * uccx_team_size(team), UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST},
    };
    require(uccx_run(&args, team), "collecting the results");
}
