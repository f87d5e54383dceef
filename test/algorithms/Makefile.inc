# check_PROGRAMS += test/algorithms/tests
# test_algorithms_tests_SOURCES = test/algorithms/file.c
# test_algorithms_tests_CPPFLAGS = $(TEST_CPPFLAGS)
# test_algorithms_tests_LDADD = $(TEST_LIBS)
