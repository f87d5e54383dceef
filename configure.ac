AC_PREREQ([2.69])
AC_INIT([Tutti], [0.2.0], [], [tutti])
AC_CONFIG_SRCDIR([src/ucc/api/ucc.h])
AC_CONFIG_AUX_DIR([config/aux])
AC_REQUIRE_AUX_FILE([depcomp])
AC_CONFIG_MACRO_DIR([config/m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects no-define nostdinc tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])
AC_SUBST([API_VERSION], [1.8.0])

: "${CFLAGS=-O2 -g}" "${CXXFLAGS=-O1 -g}"
AC_PROG_CC
AC_PROG_CXX dnl Only for googletest.
LT_INIT([disable-static pic-only])
AC_PATH_TOOL([PKG_CONFIG], [pkg-config])
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([shm_open], [rt])

AC_ARG_ENABLE([sanitizer],
    [AS_HELP_STRING([--enable-sanitizer=KIND], [address (with undefined behaviour) or thread])],
    [], [enable_sanitizer=no])
AS_CASE([$enable_sanitizer],
    [no], [],
    [address], [SANITIZER_FLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all"],
    [thread], [SANITIZER_FLAGS="-fsanitize=thread"],
    [AC_MSG_ERROR([--enable-sanitizer takes address or thread, not '$enable_sanitizer'])])
dnl Clang leaves a sanitizer's symbols for the program to define.
AS_IF([test "$enable_sanitizer" = no], [NO_UNDEFINED=-Wl,--no-undefined],
      [SANITIZER_FLAGS="$SANITIZER_FLAGS -fno-omit-frame-pointer"
       AC_DEFINE([TUTTI_SANITIZED], [1], [Define to 1 in a build with a sanitizer.])])
AC_SUBST([SANITIZER_FLAGS])
AC_SUBST([NO_UNDEFINED])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "x$enable_werror" = xyes], [AC_SUBST([WERROR], [-Werror])])

TUTTI_OPTIONAL([HWLOC], [hwloc], [NUMA, GPU and NIC locality],
               [hwloc], [hwloc.h], [hwloc_bitmap_nr_ulongs], [-lhwloc])
TUTTI_OPTIONAL([INIH], [inih], [configuration files], [inih], [ini.h], [ini_parse], [-linih])
TUTTI_OPTIONAL([JANSSON], [jansson], [JSON input and output],
               [jansson], [jansson.h], [json_dumpf], [-ljansson])
TUTTI_OPTIONAL([PMIX], [pmix], [start-up under PMIx launchers],
               [pmix], [pmix.h], [PMIx_Init], [-lpmix])
TUTTI_OPTIONAL([UCX], [ucx], [tl/ucp], [ucx], [ucp/api/ucp.h], [ucp_tag_send_nbx], [-lucp -luct -lucs])
TUTTI_OPTIONAL([OFI], [ofi], [tl/ofi, over libfabric],
               [libfabric], [rdma/fabric.h], [fi_getinfo], [-lfabric])
TUTTI_OPTIONAL([MPI], [mpi], [tl/mpi], [mpi], [mpi.h], [MPI_Isend], [-lmpi], [
    AS_IF([test -z "$tutti_dir" && ! ${PKG_CONFIG:-false} --exists mpi], [
        AC_PATH_PROG([MPICC], [mpicc])
        tutti_dir=${MPICC%/bin/mpicc}])
])
TUTTI_MPI_FAMILY([OPENMPI], [openmpi], [libtutti_openmpi.so], [ompi-c],
                 [OMPI_MAJOR_VERSION == 4 || OMPI_MAJOR_VERSION == 5])
TUTTI_MPI_FAMILY([MPICH], [mpich], [libtutti_mpich.so], [mpich impi], [defined MPICH_NAME])
TUTTI_MPI_FAMILY([MPI_ABI], [mpi-abi], [libtutti_mpi_abi.so], [mpich], [MPI_ABI_VERSION == 1],
                 [-DMPI_ABI])

AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_VAR([NVCC_ARCH], [its flags that choose GPUs (default: sm_80, sm_90, and PTX for later ones)])
: "${NVCC_ARCH=-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90}"
TUTTI_OPTIONAL([CUDA], [cuda], [mc/cuda and tl/cuda], [], [cuda_runtime_api.h], [cudaMalloc],
               [-lcudart_static -lstdc++ -ldl -lrt -lpthread], [
    tutti_path=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
    test -n "$tutti_dir" && tutti_path=$tutti_dir/bin
    AC_PATH_PROG([NVCC], [nvcc], [], [$tutti_path])
    AS_IF([test -z "$NVCC"], [tutti_found=no], [
        tutti_nvcc=`realpath "$NVCC"`
        cuda_dir=${tutti_dir:-${tutti_nvcc%/bin/nvcc}}
        tutti_dir=$cuda_dir])
])
AS_IF([test $have_cuda = yes], [
    AC_SUBST([CUDA_DRIVER_LIBS], ["-L$cuda_dir/lib64/stubs -L$cuda_dir/lib/stubs -lcuda"])])
TUTTI_OPTIONAL([NCCL], [nccl], [tl/nccl], [], [nccl.h], [ncclSend], [-lnccl], [
    tutti_found=$have_cuda tutti_cflags=$CUDA_CFLAGS tutti_libs="$tutti_libs $CUDA_LIBS"
])

AC_LANG_PUSH([C++])
TUTTI_OPTIONAL([GTEST], [gtest], [the tests],
               [gtest], [gtest/gtest.h], [testing::UnitTest::GetInstance], [-lgtest -lpthread])
AC_LANG_POP([C++])

dnl Nothing installed holds its own absolute path. The build tree has the same bin/ and lib/.
TUTTI_RELATIVE_PATH([BIN_TO_LIB], [$bindir], [$libdir])
TUTTI_RELATIVE_PATH([LIB_TO_INCLUDE], [$libdir], [$includedir])
TUTTI_RELATIVE_PATH([LIB_TO_PREFIX], [$libdir], [$prefix])
TOOL_RPATH="-Wl,-rpath,'\$\$ORIGIN/$BIN_TO_LIB'"
test "$BIN_TO_LIB" = ../lib || TOOL_RPATH="$TOOL_RPATH -Wl,-rpath,'\$\$ORIGIN/../lib'"
AC_SUBST([TOOL_RPATH])
AC_SUBST([TEST_LINKING], ["-Wl,--no-as-needed -Wl,-rpath,'\$\$ORIGIN/../../lib'"])

tutti_flags=`AS_ECHO(["$ac_configure_args"]) | sed "s/^ *//; s/'//g"' ; s/@<:@\\\\"@:>@/\\\\&/g'`
AC_DEFINE_UNQUOTED([TUTTI_CONFIGURE_FLAGS], ["$tutti_flags"], [The arguments of configure.])
AC_DEFINE_UNQUOTED([TUTTI_REVISION], ["$PACKAGE_TARNAME-$PACKAGE_VERSION"], [This release.])
AC_DEFINE_UNQUOTED([TUTTI_BUILD_SETTINGS], ["$tutti_settings"],
                   [A line of C for each optional dependency in this build.])

AC_CONFIG_FILES([Makefile ucc.pc:config/ucc.pc.in ucc-config.cmake:config/ucc-config.cmake.in
                 ucc-config-version.cmake:config/ucc-config-version.cmake.in])
AC_OUTPUT

AS_ECHO(["
$PACKAGE_STRING (UCC API $API_VERSION), to be installed in $prefix
$tutti_summary

  compiler: $CC $CFLAGS $SANITIZER_FLAGS"])
