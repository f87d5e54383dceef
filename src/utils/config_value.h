/* Settings' values, from text and back. Letter case never matters. */
#pragma once

#include "plugin/config.h"
#include "utils/config_problem.h"

/* Holds a value of any tutti_config_type_t. */
typedef union {
    bool flag;
    unsigned number;
    size_t size;
    double seconds;
    const char *text;
} config_value_t;

#define CONFIG_FORMAT_BYTES 256

/* A whole number with an optional K, M, G or T (binary; "b" or "ib" may follow), or "inf". */
bool config_parse_size(const char *text, size_t *size);
/* A whole number below UINT32_MAX, or "inf", which gives `infinity`. */
bool config_parse_uint(const char *text, unsigned infinity, unsigned *number);

/* "auto" stands for the default. A TUTTI_CONFIG_TEXT value points at `text`. */
ucc_status_t config_value_parse(const tutti_config_field_t *field, const char *text,
                                config_value_t *value, problem_t *problem);
/* Into the struct that the field's table describes. */
void config_value_store(const tutti_config_field_t *field, config_value_t value, void *values);

/* These return `buffer` or other text. Equal values give equal text. */
const char *config_value_format(const tutti_config_field_t *field, config_value_t value,
                                char buffer[CONFIG_FORMAT_BYTES]);
const char *config_value_syntax(const tutti_config_field_t *field,
                                char buffer[CONFIG_FORMAT_BYTES]);
