check_PROGRAMS += test/api/tests
test_api_tests_SOURCES = \
	test/api/arguments.c \
	test/api/budget.c \
	test/api/contexts.c \
	test/api/headers.c \
	test/api/requests.c \
	test/api/teams.c \
	test/api/threads.c
test_api_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_api_tests_LDADD = $(TEST_LIBS)
