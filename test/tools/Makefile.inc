check_PROGRAMS += test/tools/tests
test_tools_tests_SOURCES = test/tools/support.c test/tools/startup.c test/tools/pmix.c \
	test/tools/run.c test/tools/perftest.c test/tools/tune.c
test_tools_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_tools_tests_LDADD = $(TEST_LIBS) $(JANSSON_LIBS) -lm

check_PROGRAMS += test/tools/sabotaged_perftest
test_tools_sabotaged_perftest_SOURCES = $(bin_ucc_perftest_SOURCES) test/tools/saboteur.c
test_tools_sabotaged_perftest_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=ucc_collective_init,--wrap=uccx_wait
test_tools_sabotaged_perftest_LDADD = lib/libucc.so $(TEST_LINKING) $(JANSSON_LIBS) -lm
