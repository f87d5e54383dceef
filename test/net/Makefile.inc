check_PROGRAMS += test/net/tests
test_net_tests_SOURCES = \
	test/net/contract.c \
	test/net/endpoints.c \
	test/net/faults.c \
	test/net/format.c \
	test/net/gpu_memory.c \
	test/net/gpu_policy.c \
	test/net/hosts.c \
	test/net/interfaces.c \
	test/net/mpi.c \
	test/net/nic.c \
	test/net/ports.c \
	test/net/protocol.c \
	test/net/rails.c \
	test/net/rig.c \
	test/net/tcp_frames.c \
	test/net/wires.c \
	src/matching/matching.c
test_net_tests_CPPFLAGS = $(TEST_CPPFLAGS) $(OFI_CFLAGS)
test_net_tests_LDADD = libnet.la libtopo.la libutils.la $(TEST_LIBS)
if HAVE_CUDA
EXTRA_test_net_tests_DEPENDENCIES = test/memory/libcuda.la
endif
test_net_tests_LDFLAGS = $(AM_LDFLAGS) -Wl,--export-dynamic-symbol=fi_fabric
