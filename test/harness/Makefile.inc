check_LTLIBRARIES += test/libharness.la
test_libharness_la_SOURCES = \
	test/harness/case.c \
	test/harness/hosts.c \
	test/harness/job.c \
	test/harness/main.cc \
	test/harness/memory.c \
	test/harness/oob.c \
	test/harness/reference.c \
	test/harness/suite.c \
	test/harness/team.c \
	test/harness/text.c \
	test/harness/trial.c
test_libharness_la_CPPFLAGS = $(TEST_CPPFLAGS) $(GTEST_CFLAGS)

check_PROGRAMS += test/harness/tests
test_harness_tests_SOURCES = test/harness/self_test.c
test_harness_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_harness_tests_LDADD = $(TEST_LIBS)
