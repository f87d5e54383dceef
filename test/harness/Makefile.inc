# check_PROGRAMS += test/harness/tests
# test_harness_tests_SOURCES = test/harness/file.c
# test_harness_tests_CPPFLAGS = $(TEST_CPPFLAGS)
# test_harness_tests_LDADD = $(TEST_LIBS)
