# check_PROGRAMS += test/net/tests
# test_net_tests_SOURCES = test/net/file.c
# test_net_tests_CPPFLAGS = $(TEST_CPPFLAGS)
# test_net_tests_LDADD = $(TEST_LIBS)
