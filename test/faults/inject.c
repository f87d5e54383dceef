#include "faults/faults.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <malloc.h>
#include <stdatomic.h>

/* A sanitizer allocates before it is ready for instrumented code. */
#define BARE __attribute__((no_sanitize("address", "thread", "undefined")))
#define REPLACES(name) __asm__(#name) __attribute__((visibility("default")))

static _Thread_local fault_t *armed;
static atomic_long live_blocks, live_bytes;

void fault_arm(fault_t *fault)
{
    void *frame;
    backtrace(&frame, 1); /* the first one allocates */
    armed = fault;
}

void fault_count_heap(long *blocks, long *bytes)
{
    *blocks = live_blocks;
    *bytes = live_bytes;
}

static bool is_in(const void *address, const char *const *files)
{
    Dl_info object;
    for (bool found = dladdr(address, &object); found && *files; files++) {
        if (strstr(object.dli_fname, *files)) {
            return true;
        }
    }
    return false;
}

/* Ours, or the C library's on our behalf. hwloc, UCX and the like do not survive such failures. */
static bool is_our_call(const void *caller)
{
    static const char *const ours[] = {"/libucc.", "/libtutti_", NULL};
    static const char *const plumbing[] = {"/libc.",    "/ld-",      "/libdl.",
                                           "/libinih.", "/libasan.", NULL};
    void *frames[32];
    int count = backtrace(frames, TEST_LENGTH(frames)), i = 0;
    while (i < count && frames[i] != caller) {
        i++;
    }
    while (i < count && is_in(frames[i], plumbing)) {
        i++;
    }
    return i < count && is_in(frames[i], ours);
}

static BARE bool fails(const char *function, int error, const void *caller)
{
    fault_t *fault = armed;
    if (!fault || !is_our_call(caller)) {
        return false;
    }
    if (++fault->calls == fault->failing_call) {
        strncpy(fault->failed, function, sizeof(fault->failed) - 1);
    } else if (!fault->and_later || strcmp(fault->failed, function) != 0) {
        return false;
    }
    errno = error;
    return true;
}

#define FAILS(function, error) fails(function, error, __builtin_return_address(0))

#ifdef TUTTI_SANITIZED
#define REAL(function) __interceptor_##function

/* The leak check excuses the dynamic loader only where that calls the sanitizer's own malloc. */
const char *leak_suppressions(void) REPLACES(__lsan_default_suppressions);
const char *leak_suppressions(void)
{
    return "leak:ld-linux\n";
}
#else
#define REAL(function) __libc_##function
#endif

void *REAL(malloc)(size_t bytes);
void *REAL(calloc)(size_t count, size_t bytes);
void *REAL(realloc)(void *block, size_t bytes);
void *REAL(memalign)(size_t alignment, size_t bytes);
void REAL(free)(void *block);

void *own_malloc(size_t bytes) REPLACES(malloc);
void *own_calloc(size_t count, size_t bytes) REPLACES(calloc);
void *own_realloc(void *block, size_t bytes) REPLACES(realloc);
void *own_memalign(size_t alignment, size_t bytes) REPLACES(memalign);
void *own_aligned_alloc(size_t alignment, size_t bytes) REPLACES(aligned_alloc);
int own_posix_memalign(void **block, size_t alignment, size_t bytes) REPLACES(posix_memalign);
void own_free(void *block) REPLACES(free);

static BARE void *counted(void *block, long change)
{
#ifndef TUTTI_SANITIZED
    live_blocks += block ? change : 0;
    live_bytes += change * (long)malloc_usable_size(block);
#endif
    return block;
}

BARE void *own_malloc(size_t bytes)
{
    return FAILS("allocation", ENOMEM) ? NULL : counted(REAL(malloc)(bytes), 1);
}

BARE void *own_calloc(size_t count, size_t bytes)
{
    return FAILS("allocation", ENOMEM) ? NULL : counted(REAL(calloc)(count, bytes), 1);
}

BARE void *own_realloc(void *block, size_t bytes)
{
    if (block && bytes == 0) {
        own_free(block);
        return NULL;
    }
    if (FAILS("allocation", ENOMEM)) {
        return NULL;
    }
    return counted(REAL(realloc)(counted(block, -1), bytes), 1);
}

BARE void *own_memalign(size_t alignment, size_t bytes)
{
    return FAILS("allocation", ENOMEM) ? NULL : counted(REAL(memalign)(alignment, bytes), 1);
}

BARE void *own_aligned_alloc(size_t alignment, size_t bytes)
{
    return FAILS("allocation", ENOMEM) ? NULL : counted(REAL(memalign)(alignment, bytes), 1);
}

BARE int own_posix_memalign(void **block, size_t alignment, size_t bytes)
{
    void *made = FAILS("allocation", ENOMEM) ? NULL : counted(REAL(memalign)(alignment, bytes), 1);
    *block = made ? made : *block;
    return made ? 0 : ENOMEM;
}

BARE void own_free(void *block)
{
    REAL(free)(counted(block, -1));
}

/* Each of these takes up to six integers or pointers, and passes them on untouched. */
typedef long call_t(long a, long b, long c, long d, long e, long f);

static BARE call_t *find_real(const char *intercepted, const char *name)
{
    fault_t *fault = armed;
    armed = NULL;
#ifdef TUTTI_SANITIZED
    void *real = dlsym(RTLD_DEFAULT, intercepted);
    real = real ? real : dlsym(RTLD_NEXT, name);
#else
    void *real = dlsym(RTLD_NEXT, name);
#endif
    armed = fault;
    return (call_t *)real;
}

#define REPLACE(name, failure, error)                                                              \
    call_t own_##name REPLACES(name);                                                              \
    BARE long own_##name(long a, long b, long c, long d, long e, long f)                           \
    {                                                                                              \
        static call_t *real;                                                                       \
        real = real ? real : find_real("__interceptor_" #name, #name);                             \
        return FAILS(#name, error) ? (failure) : real(a, b, c, d, e, f);                           \
    }

REPLACE(open, -1, EMFILE)
REPLACE(openat, -1, EMFILE)
REPLACE(fopen, 0, EMFILE)
REPLACE(opendir, 0, EMFILE)
REPLACE(mkostemp, -1, EMFILE)
REPLACE(mkdir, -1, ENOSPC)
REPLACE(rename, -1, ENOSPC)
REPLACE(shm_open, -1, EMFILE)
REPLACE(memfd_create, -1, EMFILE)
REPLACE(shmget, -1, ENOSPC)
REPLACE(shmat, -1, ENOMEM)
REPLACE(ftruncate, -1, ENOSPC)
REPLACE(fallocate, -1, ENOSPC)
REPLACE(posix_fallocate, ENOSPC, ENOSPC)
REPLACE(mmap, -1, ENOMEM)
REPLACE(flock, -1, ENOLCK)
REPLACE(socket, -1, EMFILE)
REPLACE(bind, -1, EADDRINUSE)
REPLACE(listen, -1, EADDRINUSE)
REPLACE(eventfd, -1, EMFILE)
REPLACE(epoll_create1, -1, EMFILE)
REPLACE(getrandom, -1, ENOSYS)
REPLACE(pthread_create, EAGAIN, EAGAIN)
REPLACE(madvise, -1, ENOMEM)
#if HAVE_HWLOC
REPLACE(hwloc_topology_init, -1, ENOMEM)
REPLACE(hwloc_topology_load, -1, ENOMEM)
#endif
