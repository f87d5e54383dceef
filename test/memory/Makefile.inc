# check_PROGRAMS += test/memory/tests
# test_memory_tests_SOURCES = test/memory/file.c
# test_memory_tests_CPPFLAGS = $(TEST_CPPFLAGS)
# test_memory_tests_LDADD = $(TEST_LIBS)
