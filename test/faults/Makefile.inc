check_PROGRAMS += test/faults/tests
test_faults_tests_SOURCES = test/faults/cycles.c test/faults/inject.c test/faults/start_up.c \
	test/faults/usage.c
test_faults_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_faults_tests_LDADD = $(TEST_LIBS)
