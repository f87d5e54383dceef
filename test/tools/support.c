#include "tools/support.h"

#include <dirent.h>
#include <stdarg.h>

static test_output_t run_line(const char *format, va_list arguments)
{
    char line[4096];
    CHECK(vsnprintf(line, sizeof line, format, arguments) < (int)sizeof line);
    test_note("%s", line);
    return TEST_RUN("sh", "-c", line);
}

test_output_t shell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    test_output_t result = run_line(format, arguments);
    va_end(arguments);
    return result;
}

const char *shell_ok(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    test_output_t result = run_line(format, arguments);
    va_end(arguments);
    CHECKF(result.status == 0, "status %d:\n%s%s", result.status, result.out, result.err);
    return result.out;
}

int count_entries(const char *directory)
{
    DIR *listing = opendir(directory);
    int count = 0;

    CHECKF(listing, "cannot list %s", directory);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    }
    closedir(listing);
    return count;
}
