/* Stands in for config.h, so that linters and editors work in a tree that is not configured. */
#define HAVE_HWLOC 1
#define HAVE_INIH 1
#define HAVE_JANSSON 1
#define HAVE_PMIX 1
#define HAVE_UCX 1
#define HAVE_OFI 1
#define HAVE_MPI 1
#define HAVE_CUDA 1
#define HAVE_NCCL 1
#define HAVE_GTEST 1
#define PACKAGE_VERSION "lint"
#define TUTTI_CONFIGURE_FLAGS "lint"
#define TUTTI_REVISION "lint"
#define TUTTI_BUILD_SETTINGS "lint"
#define TEST_SOURCE_DIR "lint"
