# check_PROGRAMS += test/core/tests
# test_core_tests_SOURCES = test/core/file.c
# test_core_tests_CPPFLAGS = $(TEST_CPPFLAGS)
# test_core_tests_LDADD = $(TEST_LIBS)
