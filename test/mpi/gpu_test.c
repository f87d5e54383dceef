/* GPU buffers in MPI calls, on a real GPU if there is one, and on test/memory's simulated driver.
 */
#include "mpi/launch.h"

#include <dlfcn.h>
#include <unistd.h>

/* The simulator uses a function of the library, which comes with the preload. */
static void check_gpu_buffers(const char *driver)
{
    build_program(SYSTEM_OPEN_MPI, "gpu_buffers.c", driver, "-Wl,-rpath,.,--allow-shlib-undefined");
    test_output_t result = LAUNCH(SYSTEM_OPEN_MPI, interposer_for(SYSTEM_OPEN_MPI), "./program");

    expect_all_served(succeeded(result), 40);
    CHECK_EQ(test_count(result.out, "all right"), RANKS);
    CHECK_CONTAINS(result.err, "tl/cuda allreduce ran");
}

TEST(gpu, buffers_are_recognised)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*start)(unsigned) = driver ? (int (*)(unsigned))dlsym(driver, "cuInit") : NULL;

    if (!start || start(0) != 0) {
        test_skip_without_gpu();
    }
    check_gpu_buffers("-l:libcuda.so.1");
}

TEST(simulated_gpu, buffers_are_recognised)
{
    const char *simulator = test_build_path("test/memory/.libs/libcuda.so.1");

    CHECK(symlink(simulator, "libcuda.so.1") == 0);
    setenv("UCC_TL_NCCL_LIBRARY", simulator, 1);
    check_gpu_buffers(simulator);
}
