/*
 * The driver's calls that can block, as on a full GPU. The library aborts if it makes one on the
 * main thread, where it has the context's lock; and a test can make them block on the others.
 */
#include "memory/simulator/simulator.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_FRAMES = 64 };

static atomic_bool stalls;

__attribute__((visibility("default"))) void simulator_stall(bool on);
void simulator_stall(bool on)
{
    stalls = on;
}

static bool is_in_library(const void *address)
{
    Dl_info object;
    return dladdr(address, &object) &&
           (strstr(object.dli_fname, "/libtutti_") || strstr(object.dli_fname, "/libucc."));
}

static bool is_in_call_without_lock(void)
{
    static const char *const calls[] = {"ucc_ee_create", "ucc_finalize", "uccx_reduce_local"};
    void *frames[MAX_FRAMES];
    Dl_info function;

    for (int frame = backtrace(frames, MAX_FRAMES); frame-- > 0;) {
        bool is_named = dladdr(frames[frame], &function) && function.dli_sname;
        for (size_t i = 0; is_named && i < sizeof calls / sizeof *calls; i++) {
            if (strcmp(function.dli_sname, calls[i]) == 0) {
                return true;
            }
        }
    }
    return false;
}

void simulator_may_block(const char *call, const void *caller)
{
    if (!is_in_library(caller)) {
        return;
    }
    if (gettid() == getpid() && !is_in_call_without_lock()) {
        fprintf(stderr, "simulator: %s can block, and is called under a context's lock\n", call);
        abort();
    }
    simulator_await_loading();
    while (stalls) {
        usleep(1000);
    }
}
