check_PROGRAMS += test/memory/tests
test_memory_tests_SOURCES = \
	test/memory/average_test.c \
	test/memory/copy_test.c \
	test/memory/cores_test.c \
	test/memory/engine_test.c \
	test/memory/fp_mode_test.c \
	test/memory/helpers_test.c \
	test/memory/kernels_test.c \
	test/memory/multi_test.c \
	test/memory/overlap_test.c \
	test/memory/reproducible_test.c \
	src/wrappers/fold.c
test_memory_tests_CPPFLAGS = $(TEST_CPPFLAGS) $(CUDA_CFLAGS) $(NCCL_CFLAGS)
test_memory_tests_LDADD = libtopo.la libutils.la $(TEST_LIBS) -lm

if HAVE_CUDA
test_memory_tests_SOURCES += \
	test/memory/bench.c \
	test/memory/gpu.c \
	test/memory/gpu_bounds_test.c \
	test/memory/gpu_graph_test.c \
	test/memory/gpu_hang_test.c \
	test/memory/gpu_message_test.c \
	test/memory/gpu_memory_test.c \
	test/memory/gpu_stream_test.c \
	test/memory/gpu_suite_test.c \
	test/memory/gpu_threads_test.c
EXTRA_test_memory_tests_DEPENDENCIES = test/memory/libcuda.la test/memory/kernels.fatbin \
	test/config/released/gpu/libtutti_tl_waiter.la

CLEANFILES += test/memory/kernels.fatbin
test/memory/kernels.fatbin: test/memory/kernels.cu
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(NVCC) -fatbin $(NVCC_ARCH) -o $@ $<

# It takes the driver's name, so that a test which has loaded it gives it to mc/cuda too.
check_LTLIBRARIES += test/memory/libcuda.la
test_memory_libcuda_la_SOURCES = \
	test/memory/simulator/blocking.c \
	test/memory/simulator/graphs.c \
	test/memory/simulator/kernels.cc \
	test/memory/simulator/memory.c \
	test/memory/simulator/streams.c
test_memory_libcuda_la_CPPFLAGS = $(test_memory_tests_CPPFLAGS)
test_memory_libcuda_la_CXXFLAGS = $(AM_CXXFLAGS) -std=c++17 -ffp-contract=off -fno-strict-aliasing \
	-Wno-unknown-pragmas
test_memory_libcuda_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1 -rpath /nowhere
if HAVE_NCCL
test_memory_libcuda_la_SOURCES += test/memory/simulator/nccl.c
endif
endif
