# check_PROGRAMS += test/tools/tests
# test_tools_tests_SOURCES = test/tools/file.c
# test_tools_tests_CPPFLAGS = $(TEST_CPPFLAGS)
# test_tools_tests_LDADD = $(TEST_LIBS)
