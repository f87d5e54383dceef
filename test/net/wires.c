#include "net/wires.h"

#include <unistd.h>

/* Its tcp provider loses a few bytes when two ranks connect to each other at once. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libfabric.so\n";
}

__attribute__((visibility("default"))) const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}

const char *peer_path(const char *peer, const char *relative)
{
    const char *peers = getenv("PEERS"), *cache = getenv("XDG_CACHE_HOME");
    cache = cache ? cache : test_format("%s/.cache", getenv("HOME"));
    const char *path = test_format("%s/%s/%s", peers ? peers : test_format("%s/tutti-peers", cache),
                                   peer, relative);
    if (access(path, F_OK) != 0) {
        test_skip("%s is missing; test/run installs it where there is micromamba", path);
    }
    return path;
}
