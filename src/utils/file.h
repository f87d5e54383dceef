/* The short text files of /proc and /sys. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <unistd.h>

/* False, with an empty text, if nothing can be read. */
static inline bool file_read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, capacity - 1);

    if (fd >= 0) {
        close(fd);
    }
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}
