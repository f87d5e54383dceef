# check_PROGRAMS += test/torch/tests
# test_torch_tests_SOURCES = test/torch/file.c
# test_torch_tests_CPPFLAGS = $(TEST_CPPFLAGS)
# test_torch_tests_LDADD = $(TEST_LIBS)
