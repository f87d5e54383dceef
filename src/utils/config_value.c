#include "utils/config_value.h"
#include "utils/fp_mode.h"

#include "utils/ascii.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char size_units[] = "KMGT";

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Returns the text after the digits, or NULL if there are none or too many. */
static const char *parse_digits(const char *text, size_t *number)
{
    if (!ascii_is_digit(*text)) {
        return NULL;
    }
    for (*number = 0; ascii_is_digit(*text); text++) {
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, *text - '0', number)) {
            return NULL;
        }
    }
    return skip_blanks(text);
}

bool config_parse_size(const char *text, size_t *size)
{
    if (ascii_case_equal(text, "inf")) {
        *size = SIZE_MAX;
        return true;
    }
    size_t number;
    const char *rest = parse_digits(text, &number);
    if (!rest) {
        return false;
    }
    const char *unit = *rest ? strchr(size_units, ascii_upper(*rest)) : NULL;
    if (unit) {
        if (__builtin_mul_overflow(number, UINT64_C(1024) << 10 * (unit - size_units), &number)) {
            return false;
        }
        rest += ascii_case_equal(rest + 1, "ib") ? 2 : 1;
    }
    if ((*rest && !ascii_case_equal(rest, "b")) || number >= TUTTI_CONFIG_SIZE_AUTO) {
        return false;
    }
    *size = number;
    return true;
}

bool config_parse_uint(const char *text, unsigned infinity, unsigned *number)
{
    size_t wide = infinity;
    if (!ascii_case_equal(text, "inf")) {
        const char *rest = parse_digits(text, &wide);
        if (!rest || *rest || wide >= UINT32_MAX) {
            return false;
        }
    }
    *number = wide;
    return true;
}

static bool parse_bool(const char *text, bool *flag)
{
    static const char *const words[] = {"n",  "y",     "no",   "yes", "off",
                                        "on", "false", "true", "0",   "1"};
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
        if (ascii_case_equal(text, words[i])) {
            *flag = i % 2;
            return true;
        }
    }
    return false;
}

/* The application's locale may write a decimal comma; settings never do. */
static locale_t plain_locale(void)
{
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

static bool parse_seconds(const char *text, double *seconds)
{
    static const struct {
        const char *name;
        double times, over;
    } units[] = {{"", 1, 1},   {"s", 1, 1},    {"ms", 1, 1e3}, {"us", 1, 1e6},
                 {"m", 60, 1}, {"min", 60, 1}, {"h", 3600, 1}, {"ns", 1, 1e9}};
    locale_t locale = plain_locale();
    if (!locale) {
        return false;
    }
    USE_DEFAULT_FP_MODE();
    char *rest;
    double number = strtod_l(text, &rest, locale);
    freelocale(locale);
    for (size_t i = 0; rest != text && number >= 0 && i < ARRAY_LENGTH(units); i++) {
        if (ascii_case_equal(skip_blanks(rest), units[i].name)) {
            *seconds = fabs(number) * units[i].times / units[i].over;
            return true;
        }
    }
    return false;
}

static ucc_status_t parse_choice(const tutti_config_field_t *field, const char *text,
                                 unsigned *index, problem_t *problem)
{
    bool wanted, offered, is_bool = parse_bool(text, &wanted);
    nearest_t nearest = {.word = text};
    for (unsigned i = 0; field->choices[i]; i++) {
        const char *choice = field->choices[i];
        if (ascii_case_equal(text, choice) ||
            (is_bool && parse_bool(choice, &offered) && offered == wanted)) {
            *index = i;
            return UCC_OK;
        }
        nearest_consider(&nearest, choice);
    }
    char choices[CONFIG_FORMAT_BYTES], what[CONFIG_FORMAT_BYTES + 16];
    snprintf(what, sizeof(what), "choice (%s)", config_value_syntax(field, choices));
    return nearest_explain(&nearest, what, problem);
}

static bool is_in_range(const tutti_config_field_t *field, size_t number)
{
    return number >= field->least && (number <= field->most || field->most == 0);
}

ucc_status_t config_value_parse(const tutti_config_field_t *field, const char *text,
                                config_value_t *value, problem_t *problem)
{
    if (field->type == TUTTI_CONFIG_CHOICE &&
        parse_choice(field, text, &value->number, problem) == UCC_OK) {
        return UCC_OK;
    }
    if (field->type != TUTTI_CONFIG_TEXT && ascii_case_equal(text, "auto")) {
        text = field->fallback;
    }
    bool automatic = ascii_case_equal(text, "auto"), valid = true;
    switch (field->type) {
    case TUTTI_CONFIG_BOOL:
        valid = parse_bool(text, &value->flag);
        break;
    case TUTTI_CONFIG_UINT:
        value->number = TUTTI_CONFIG_AUTO;
        valid = automatic || (config_parse_uint(text, TUTTI_CONFIG_AUTO - 1, &value->number) &&
                              is_in_range(field, value->number));
        break;
    case TUTTI_CONFIG_SIZE:
        value->size = TUTTI_CONFIG_SIZE_AUTO;
        valid =
            automatic || (config_parse_size(text, &value->size) && is_in_range(field, value->size));
        break;
    case TUTTI_CONFIG_SECONDS:
        valid = parse_seconds(text, &value->seconds);
        break;
    case TUTTI_CONFIG_CHOICE:
        return parse_choice(field, text, &value->number, problem);
    case TUTTI_CONFIG_TEXT:
        value->text = text;
        break;
    }
    char syntax[CONFIG_FORMAT_BYTES];
    return valid ? UCC_OK : problem_set(problem, "expected %s", config_value_syntax(field, syntax));
}

void config_value_store(const tutti_config_field_t *field, config_value_t value, void *values)
{
    static const size_t widths[] = {
        [TUTTI_CONFIG_BOOL] = sizeof(value.flag),
        [TUTTI_CONFIG_UINT] = sizeof(value.number),
        [TUTTI_CONFIG_SIZE] = sizeof(value.size),
        [TUTTI_CONFIG_SECONDS] = sizeof(value.seconds),
        [TUTTI_CONFIG_CHOICE] = sizeof(value.number),
        [TUTTI_CONFIG_TEXT] = sizeof(value.text),
    };
    memcpy((char *)values + field->offset, &value, widths[field->type]);
}

static const char *format_size(size_t size, char buffer[CONFIG_FORMAT_BYTES])
{
    if (size >= TUTTI_CONFIG_SIZE_AUTO) {
        return size == SIZE_MAX ? "inf" : "auto";
    }
    int unit = -1;
    for (; size > 0 && size % KIB == 0 && size_units[unit + 1]; unit++) {
        size /= KIB;
    }
    snprintf(buffer, CONFIG_FORMAT_BYTES, "%zu%c", size, unit < 0 ? 0 : size_units[unit]);
    return buffer;
}

static const char *format_seconds(double seconds, char buffer[CONFIG_FORMAT_BYTES])
{
    if (isinf(seconds)) {
        return "inf";
    }
    locale_t locale = plain_locale(), previous = uselocale(locale);
    snprintf(buffer, CONFIG_FORMAT_BYTES, "%.12gs", seconds);
    uselocale(previous);
    if (locale) {
        freelocale(locale);
    }
    return buffer;
}

const char *config_value_format(const tutti_config_field_t *field, config_value_t value,
                                char buffer[CONFIG_FORMAT_BYTES])
{
    switch (field->type) {
    case TUTTI_CONFIG_BOOL:
        return value.flag ? "y" : "n";
    case TUTTI_CONFIG_UINT:
        snprintf(buffer, CONFIG_FORMAT_BYTES, "%u", value.number);
        return value.number == TUTTI_CONFIG_AUTO       ? "auto"
               : value.number == TUTTI_CONFIG_AUTO - 1 ? "inf"
                                                       : buffer;
    case TUTTI_CONFIG_SIZE:
        return format_size(value.size, buffer);
    case TUTTI_CONFIG_SECONDS:
        return format_seconds(value.seconds, buffer);
    case TUTTI_CONFIG_CHOICE:
        return field->choices[value.number];
    default:
        return value.text;
    }
}

const char *config_value_syntax(const tutti_config_field_t *field, char buffer[CONFIG_FORMAT_BYTES])
{
    char least[CONFIG_FORMAT_BYTES], most[CONFIG_FORMAT_BYTES];
    size_t length = 0;
    switch (field->type) {
    case TUTTI_CONFIG_BOOL:
        return "y or n";
    case TUTTI_CONFIG_UINT:
        snprintf(buffer, CONFIG_FORMAT_BYTES, "a whole number from %zu to %zu", field->least,
                 field->most ? field->most : TUTTI_CONFIG_AUTO - 1);
        return field->least || field->most ? buffer : "a whole number";
    case TUTTI_CONFIG_SIZE:
        snprintf(buffer, CONFIG_FORMAT_BYTES, "a size from %.32s to %.32s",
                 format_size(field->least, least),
                 field->most ? format_size(field->most, most) : "inf");
        return field->least || field->most ? buffer : "a size such as 512, 64K, 2M or inf";
    case TUTTI_CONFIG_SECONDS:
        return "a time such as 2.5, 300ms, 10m or inf";
    case TUTTI_CONFIG_CHOICE:
        for (size_t i = 0; field->choices[i] && length < CONFIG_FORMAT_BYTES; i++) {
            const char *separator = i == 0 ? "" : field->choices[i + 1] ? ", " : " or ";
            length += snprintf(buffer + length, CONFIG_FORMAT_BYTES - length, "%s%s", separator,
                               field->choices[i]);
        }
        return buffer;
    default:
        return "text";
    }
}
