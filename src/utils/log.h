/* Logging. The library and each plug-in have one channel, with its own name and level. */
#ifndef TUTTI_UTILS_LOG_H
#define TUTTI_UTILS_LOG_H

#include "utils/compiler.h"

typedef enum {
    LOG_LEVEL_FATAL,
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARN,
    LOG_LEVEL_DIAG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_TRACE,
} log_level_t;

typedef struct log_channel {
    const char *name;
    log_level_t level;
    /* Writes one line, whatever the level. The core fills this in when it loads a plug-in. */
    void (*write)(const struct log_channel *channel, log_level_t level, const char *format, ...)
        PRINTF_LIKE(3);
} log_channel_t;

extern HIDDEN log_channel_t log_channel;

/* Another thread may be reading the settings, and so setting the level. */
static inline log_level_t log_level(void)
{
    return __atomic_load_n(&log_channel.level, __ATOMIC_RELAXED);
}

#define log_at(severity, ...)                                                                      \
    (unlikely((severity) <= log_level())                                                           \
         ? log_channel.write(&log_channel, (severity), __VA_ARGS__)                                \
         : (void)0)

#define log_error(...) log_at(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_at(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_at(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LOG_LEVEL_DEBUG, __VA_ARGS__)

#endif
