MPI_TEST_FILES = test/mpi/behaviour.c test/mpi/launch.c test/mpi/results.c

check_PROGRAMS += test/mpi/tests test/mpi_peers/tests
test_mpi_tests_SOURCES = $(MPI_TEST_FILES) test/mpi/loading_test.c test/mpi/system_test.c
test_mpi_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_mpi_tests_LDADD = $(TEST_LIBS)
if HAVE_CUDA
test_mpi_tests_SOURCES += test/mpi/gpu_test.c
EXTRA_test_mpi_tests_DEPENDENCIES = test/memory/libcuda.la
endif
test_mpi_peers_tests_SOURCES = $(MPI_TEST_FILES) test/mpi_peers/peers_test.c
test_mpi_peers_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_mpi_peers_tests_LDADD = $(TEST_LIBS)
