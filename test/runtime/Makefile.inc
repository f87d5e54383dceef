check_PROGRAMS += test/runtime/tests
test_runtime_tests_SOURCES = test/runtime/calls.c test/runtime/dead_ranks.c \
	test/runtime/mismatches.c test/runtime/ordering.c test/runtime/teardown.c test/runtime/containers.c \
	test/runtime/waiting.c test/runtime/selection.c test/runtime/shm.c test/runtime/slots.c \
	test/runtime/levels.c test/runtime/pieces.c test/runtime/soak.c src/components/tl/shm/advice.c
test_runtime_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_runtime_tests_LDADD = $(TEST_LIBS)
