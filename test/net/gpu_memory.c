/* CUDA memory through the driver alone, so that these tests build without a toolkit. */
#include "net/wires.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    int (*init)(unsigned flags);
    int (*retain)(void **context, int device);
    int (*set_current)(void *context);
    int (*alloc)(void **buffer, size_t bytes);
    int (*release)(void *buffer);
    int (*copy)(void *to, const void *from, size_t bytes);
    int (*synchronize)(void);
} driver;

static bool driver_start(void)
{
    static void *context;
    void *library = context ? NULL : dlopen("libcuda.so.1", RTLD_NOW);
    if (library) {
        driver.init = dlsym(library, "cuInit");
        driver.retain = dlsym(library, "cuDevicePrimaryCtxRetain");
        driver.set_current = dlsym(library, "cuCtxSetCurrent");
        driver.alloc = dlsym(library, "cuMemAlloc_v2");
        driver.release = dlsym(library, "cuMemFree_v2");
        driver.copy = dlsym(library, "cuMemcpy");
        driver.synchronize = dlsym(library, "cuCtxSynchronize");
        if (driver.init(0) != 0 || driver.retain(&context, 0) != 0) {
            return false;
        }
    }
    return context && driver.set_current(context) == 0;
}

static void *gpu_alloc(size_t bytes)
{
    void *buffer = NULL;
    CHECK(driver_start() && driver.alloc(&buffer, bytes ? bytes : 1) == 0);
    return buffer;
}

static void gpu_release(void *buffer)
{
    CHECK_EQ(driver.release(buffer), 0);
}

static void gpu_copy(void *to, const void *from, size_t bytes)
{
    CHECK(driver.copy(to, from, bytes) == 0 && driver.synchronize() == 0);
}

const suite_memory_t gpu_memory = {UCC_MEMORY_TYPE_CUDA, gpu_alloc, gpu_release, gpu_copy};

/* In a child, since a process that has started CUDA cannot fork ranks. */
void require_gpu(void)
{
    int status = 1;
    pid_t child = fork();
    if (child == 0) {
        _exit(!driver_start());
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    if (status != 0) {
        test_skip_without_gpu();
    }
}
