/* Logging. The library and each plug-in have one channel, with its own name and level. */
#pragma once

#include "base.h"

typedef enum {
    TUTTI_LOG_LEVEL_FATAL,
    TUTTI_LOG_LEVEL_ERROR,
    TUTTI_LOG_LEVEL_WARN,
    TUTTI_LOG_LEVEL_DIAG,
    TUTTI_LOG_LEVEL_INFO,
    TUTTI_LOG_LEVEL_DEBUG,
    TUTTI_LOG_LEVEL_TRACE,
} tutti_log_level_t;

typedef struct tutti_log_channel {
    const char *name;
    tutti_log_level_t level;
    /* Writes one line, whatever the level. The core fills this in when it loads a plug-in. */
    void (*write)(const struct tutti_log_channel *channel, tutti_log_level_t level,
                  const char *format, ...) TUTTI_PRINTF_LIKE(3);
} tutti_log_channel_t;

extern TUTTI_HIDDEN tutti_log_channel_t tutti_log_channel;

/* Another thread may be reading the settings, and so setting the level. */
static inline tutti_log_level_t tutti_log_level(void)
{
    return __atomic_load_n(&tutti_log_channel.level, __ATOMIC_RELAXED);
}

#define tutti_log_at(severity, ...)                                                                \
    (__builtin_expect((severity) <= tutti_log_level(), 0)                                          \
         ? tutti_log_channel.write(&tutti_log_channel, (severity), __VA_ARGS__)                    \
         : (void)0)
