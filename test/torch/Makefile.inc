check_PROGRAMS += test/torch/tests
test_torch_tests_SOURCES = test/torch/process_group.c test/torch/process_group_test.c
test_torch_tests_CPPFLAGS = $(TEST_CPPFLAGS) $(CUDA_CFLAGS)
test_torch_tests_LDADD = $(TEST_LIBS) $(CUDA_LIBS)
