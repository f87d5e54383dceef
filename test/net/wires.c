#include "net/wires.h"

#include <unistd.h>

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
