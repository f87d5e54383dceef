check_PROGRAMS += test/collectives/tests
test_collectives_tests_SOURCES = test/collectives/shm.c
test_collectives_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_collectives_tests_LDADD = $(TEST_LIBS)
