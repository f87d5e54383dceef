# check_PROGRAMS += test/config/tests
# test_config_tests_SOURCES = test/config/file.c
# test_config_tests_CPPFLAGS = $(TEST_CPPFLAGS)
# test_config_tests_LDADD = $(TEST_LIBS)
