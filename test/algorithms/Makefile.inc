check_PROGRAMS += test/algorithms/tests
test_algorithms_tests_SOURCES = \
	test/algorithms/checker.c \
	test/algorithms/checker_test.c \
	test/algorithms/executor_test.c \
	test/algorithms/hier_test.c \
	test/algorithms/model.c \
	test/algorithms/model_test.c \
	test/algorithms/sim_case.c \
	test/algorithms/sim_core.c \
	test/algorithms/sim_device.c \
	test/algorithms/sim_transport.c \
	test/algorithms/transports_test.c \
	test/algorithms/walk.c
test_algorithms_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_algorithms_tests_CFLAGS = $(AM_CFLAGS) -Wno-missing-field-initializers
test_algorithms_tests_LDADD = libschedule.la libalgorithms.la libutils.la $(TEST_LIBS) -ldl
