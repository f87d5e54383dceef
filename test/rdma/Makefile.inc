check_PROGRAMS += test/rdma/tests
test_rdma_tests_SOURCES = test/rdma/common.c test/rdma/devices.c test/rdma/zero_copy.c test/net/wires.c
test_rdma_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_rdma_tests_LDADD = $(TEST_LIBS)
