/* What every header of the plug-in interface needs. All its names begin with tutti_ or TUTTI_. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TUTTI_HIDDEN __attribute__((visibility("hidden")))
#define TUTTI_EXPORTED __attribute__((visibility("default")))
#define TUTTI_PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
