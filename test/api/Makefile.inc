# check_PROGRAMS += test/api/tests
# test_api_tests_SOURCES = test/api/file.c
# test_api_tests_CPPFLAGS = $(TEST_CPPFLAGS)
# test_api_tests_LDADD = $(TEST_LIBS)
