#include "topo/gpu.h"

#include <dlfcn.h>
#include <pthread.h>

#define DRIVER_FILE "libcuda.so.1"

/* Values of the driver's binary interface, so that a build needs no CUDA toolkit. */
enum {
    ATTRIBUTE_PCI_BUS = 33,
    ATTRIBUTE_PCI_DEVICE = 34,
    ATTRIBUTE_PCI_DOMAIN = 50,
    ATTRIBUTE_RDMA = 116,
    ATTRIBUTE_FLUSH_OPTIONS = 117,
    ATTRIBUTE_WRITES_ORDERING = 118,
    ATTRIBUTE_DMABUF = 124,
    FLUSH_OPTION_HOST = 1,
    FLUSH_CURRENT_CONTEXT = 0,
    SCOPE_OWNER = 100,
    HANDLE_DMABUF = 1,
};

/* Each returns 0 on success. Old drivers lack the last two. */
static struct {
    bool loaded;
    int (*init)(unsigned flags);
    int (*count)(int *count);
    int (*attribute)(int *value, int attribute, int device);
    int (*current)(int *device);
    int (*retain)(void **context, int device);
    int (*release)(int device);
    int (*push)(void *context);
    int (*pop)(void **context);
    int (*flush)(int target, int scope);
    int (*export)(void *handle, uintptr_t address, size_t bytes, int type, uint64_t flags);
} driver;

static bool driver_load(int flags)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    void *library = driver.loaded ? NULL : dlopen(DRIVER_FILE, RTLD_LAZY | flags);
    if (library) {
        driver.init = dlsym(library, "cuInit");
        driver.count = dlsym(library, "cuDeviceGetCount");
        driver.attribute = dlsym(library, "cuDeviceGetAttribute");
        driver.current = dlsym(library, "cuCtxGetDevice");
        driver.retain = dlsym(library, "cuDevicePrimaryCtxRetain");
        driver.release = dlsym(library, "cuDevicePrimaryCtxRelease_v2");
        driver.push = dlsym(library, "cuCtxPushCurrent_v2");
        driver.pop = dlsym(library, "cuCtxPopCurrent_v2");
        driver.flush = dlsym(library, "cuFlushGPUDirectRDMAWrites");
        driver.export = dlsym(library, "cuMemGetHandleForAddressRange");
        driver.loaded = driver.init && driver.count && driver.attribute && driver.current &&
                        driver.retain && driver.release && driver.push && driver.pop;
    }
    bool loaded = driver.loaded;
    pthread_mutex_unlock(&lock);
    return loaded;
}

/* An attribute that the driver does not know reads as 0. */
static int device_attribute(int device, int attribute)
{
    int value;
    return driver.attribute(&value, attribute, device) == 0 ? value : 0;
}

uint32_t gpu_current_address(void)
{
    int device;
    if (!driver_load(RTLD_NOLOAD) || driver.current(&device) != 0) {
        return GPU_NONE;
    }
    return gpu_address(device_attribute(device, ATTRIBUTE_PCI_DOMAIN),
                       device_attribute(device, ATTRIBUTE_PCI_BUS),
                       device_attribute(device, ATTRIBUTE_PCI_DEVICE));
}

gpu_abilities_t gpu_abilities(void)
{
    int count;
    if (!driver_load(0) || driver.init(0) != 0 || driver.count(&count) != 0 || count == 0) {
        return (gpu_abilities_t){0};
    }
    gpu_abilities_t all = {true, true, driver.export != NULL, true, driver.flush != NULL};
    for (int device = 0; device < count; device++) {
        all.rdma &= device_attribute(device, ATTRIBUTE_RDMA) != 0;
        all.dmabuf &= device_attribute(device, ATTRIBUTE_DMABUF) != 0;
        all.orders_writes &= device_attribute(device, ATTRIBUTE_WRITES_ORDERING) >= SCOPE_OWNER;
        all.flush_from_host &=
            (device_attribute(device, ATTRIBUTE_FLUSH_OPTIONS) & FLUSH_OPTION_HOST) != 0;
    }
    return all;
}

static bool device_enter(int device)
{
    void *context;
    if (!driver_load(RTLD_NOLOAD) || driver.retain(&context, device) != 0) {
        return false;
    }
    if (driver.push(context) != 0) {
        driver.release(device);
        return false;
    }
    return true;
}

static void device_leave(int device)
{
    void *context;
    driver.pop(&context);
    driver.release(device);
}

int gpu_export_dmabuf(int device, void *pages, size_t bytes)
{
    int fd = -1;
    if (device_enter(device)) {
        if (!driver.export || driver.export(&fd, (uintptr_t)pages, bytes, HANDLE_DMABUF, 0) != 0) {
            fd = -1;
        }
        device_leave(device);
    }
    return fd;
}

bool gpu_flush(int device)
{
    if (!device_enter(device)) {
        return false;
    }
    bool flushed = driver.flush && driver.flush(FLUSH_CURRENT_CONTEXT, SCOPE_OWNER) == 0;
    device_leave(device);
    return flushed;
}
