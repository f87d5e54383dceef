check_PROGRAMS += test/core/tests
test_core_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_core_tests_LDADD = $(TEST_LIBS)
test_core_tests_SOURCES =
test_core_tests_SOURCES += test/core/generic_test.c
test_core_tests_SOURCES += test/core/mem_map_test.c
test_core_tests_SOURCES += test/core/message_test.c
