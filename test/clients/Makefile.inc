check_PROGRAMS += test/clients/tests
test_clients_tests_SOURCES = test/clients/open_mpi.c
test_clients_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_clients_tests_LDADD = $(TEST_LIBS)
