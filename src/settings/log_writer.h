/* Where log lines go. The core's tutti_log_channel works before any settings are read. */
#pragma once

#include "utils/common.h"

/* Ours, then UCC's finer levels, which mean trace. Ends with NULL. */
extern TUTTI_HIDDEN const char *const log_level_names[];

/* The level is an index into log_level_names. */
void log_set_level(tutti_log_channel_t *channel, unsigned level);
/* "stderr" or empty, "stdout", or a path in which %h is the host and %p the process. */
void log_set_file(const char *pattern);
/* These log why a call fails, and give its status. */
#define log_failure(status, ...) (log_error(__VA_ARGS__), (status))
#define log_invalid(...) log_failure(UCC_ERR_INVALID_PARAM, __VA_ARGS__)
/* A process logs each distinct text once, however often it reads its settings. */
void log_warn_once(const char *format, ...) TUTTI_PRINTF_LIKE(1);
