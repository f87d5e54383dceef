dnl TUTTI_MPI_FAMILY(NAME, option, purpose, pkg-config modules, preprocessor condition, [flags])
dnl
dnl Looks for an mpi.h that meets the condition: by NAME_CFLAGS if the user set it, else under
dnl --with-option=DIR, else with pkg-config, else where tl/mpi's is, else beside mpicc. An
dnl interposer links no MPI, so it needs nothing more. Defines the conditional HAVE_NAME.
AC_DEFUN([TUTTI_MPI_FAMILY], [
AC_ARG_WITH([$2], [AS_HELP_STRING([--with-$2@<:@=DIR@:>@], [$3 (default: if found)])],
            [], [AS_TR_SH([with_$2])=check])
AC_ARG_VAR([$1_CFLAGS], [compiler flags that find the mpi.h for --with-$2])
AC_MSG_CHECKING([for the headers of $2])
tutti_with=$AS_TR_SH([with_$2]) tutti_found=no
AS_CASE([$tutti_with],
    [no], [tutti_places=],
    [yes|check], [tutti_places="$4 tl/mpi mpicc"],
    [/*], [tutti_places=directory],
    [AC_MSG_ERROR([--with-$2 needs an absolute directory, not '$tutti_with'])])
test -n "$$1_CFLAGS" && test "x$tutti_with" != xno && tutti_places=variable
for tutti_place in $tutti_places; do
    AS_CASE([$tutti_place],
        [variable], [tutti_cflags=$$1_CFLAGS],
        [directory], [tutti_cflags=-I$tutti_with/include],
        [tl/mpi], [tutti_cflags=$MPI_CFLAGS],
        [mpicc], [tutti_dir=`command -v mpicc` || continue
                  tutti_cflags=-I${tutti_dir%/bin/mpicc}/include],
        [tutti_cflags=`${PKG_CONFIG:-false} --cflags $tutti_place 2>/dev/null` || continue])
    tutti_cflags=`echo " $tutti_cflags $6" | sed 's| -I/usr/include | |; s/ -I/ -isystem /g'`
    TUTTI_MPI_H_IF([$tutti_cflags], [$5], [tutti_found=yes $1_CFLAGS=$tutti_cflags])
    test $tutti_found = yes && break
done
AC_MSG_RESULT([$tutti_found])
AS_IF([test $tutti_found = no && test "x$tutti_with" != xcheck && test "x$tutti_with" != xno],
      [AC_MSG_ERROR([--with-$2 was given, but no mpi.h of that kind was found; see config.log])])
AS_IF([test $tutti_found = yes],
      [AC_DEFINE([HAVE_$1], [1], [Define to 1 to build $3.])])
AM_CONDITIONAL([HAVE_$1], [test $tutti_found = yes])
tutti_summary="$tutti_summary
`printf '  %-8s %-4s %s' $2 $tutti_found '$3'`"
])

dnl TUTTI_MPI_H_IF(compiler flags, preprocessor condition, commands)
AC_DEFUN([TUTTI_MPI_H_IF], [
tutti_saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$1 $CPPFLAGS"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <mpi.h>
#if !($2)
#error another kind of MPI
#endif]])], [$3])
CPPFLAGS=$tutti_saved_CPPFLAGS
])
