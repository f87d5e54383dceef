dnl TUTTI_OPTIONAL(NAME, option, purpose, pkg-config module, header, function, libraries,
dnl                [commands that may adjust tutti_dir, tutti_cflags, tutti_libs and tutti_found])
dnl
dnl Looks for an optional dependency: in NAME_CFLAGS and NAME_LIBS if the user set them, else under
dnl --with-option=DIR, else with pkg-config, else on the compiler's own paths. Defines HAVE_NAME as
dnl a macro, a conditional and a shell variable (have_option), and adds a line to the summary.
AC_DEFUN([TUTTI_OPTIONAL], [
AC_ARG_WITH([$2], [AS_HELP_STRING([--with-$2@<:@=DIR@:>@], [$3 (default: if found)])],
            [], [with_$2=check])
AC_ARG_VAR([$1_CFLAGS], [compiler flags for $2])
AC_ARG_VAR([$1_LIBS], [linker flags for $2])
have_$2=no
AS_IF([test "x$with_$2" != xno], [
    tutti_found=yes tutti_dir= tutti_cflags= tutti_libs="$7"
    AS_CASE([$with_$2], [yes|check], [], [/*], [tutti_dir=$with_$2
             test -f "$tutti_dir/include/$5" ||
                 AC_MSG_ERROR([--with-$2 was given, but there is no $tutti_dir/include/$5])],
            [AC_MSG_ERROR([--with-$2 needs an absolute directory, not '$with_$2'])])
    $8
    AS_IF([test -n "$$1_CFLAGS$$1_LIBS"], [
        tutti_cflags=$$1_CFLAGS tutti_libs=${$1_LIBS:-$tutti_libs}
    ], [test -n "$tutti_dir"], [
        tutti_libdir=$tutti_dir/lib
        test -d "$tutti_dir/lib64" && tutti_libdir=$tutti_dir/lib64
        AS_IF([test "$tutti_dir" != /usr], [
            tutti_cflags="-I$tutti_dir/include $tutti_cflags"
            tutti_libs="-L$tutti_libdir -Wl,-rpath,$tutti_libdir $tutti_libs"])
    ], [test -n "$4" && test -n "$PKG_CONFIG" && $PKG_CONFIG --exists "$4"], [
        tutti_cflags=`$PKG_CONFIG --cflags "$4"`
        tutti_libs=`$PKG_CONFIG --libs "$4"`
    ])
    AC_MSG_CHECKING([for $2])
    tutti_saved_CPPFLAGS=$CPPFLAGS tutti_saved_LIBS=$LIBS
    CPPFLAGS="$CPPFLAGS $tutti_cflags" LIBS="$tutti_libs $LIBS"
    AS_IF([test $tutti_found = yes], [
        AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$5>]],
                                        [[void *volatile used = (void *)&$6; return !used;]])],
                       [have_$2=yes])])
    CPPFLAGS=$tutti_saved_CPPFLAGS LIBS=$tutti_saved_LIBS
    AC_MSG_RESULT([$have_$2])
    AS_IF([test $have_$2 = no && test "x$with_$2" != xcheck],
          [AC_MSG_ERROR([--with-$2 was given, but $5 and its library are not usable; see config.log])])
])
AS_IF([test $have_$2 = yes], [
    dnl Other projects' headers are exempt from our warnings.
    $1_CFLAGS=`echo " $tutti_cflags" | sed 's/ -I/ -isystem /g'`
    $1_LIBS=$tutti_libs
    AC_DEFINE([HAVE_$1], [1], [Define to 1 to build with $2.])
    tutti_settings="$tutti_settings@%:@define HAVE_$1 1\\n"
], [
    $1_CFLAGS= $1_LIBS=
])
AM_CONDITIONAL([HAVE_$1], [test $have_$2 = yes])
tutti_summary="$tutti_summary
`printf '  %-8s %-4s %s' $2 $have_$2 '$3'`"
])

dnl TUTTI_RELATIVE_PATH(VARIABLE, from, to) substitutes the way between two install directories.
AC_DEFUN([TUTTI_RELATIVE_PATH], [
$1=`test "x$prefix" = xNONE && prefix=$ac_default_prefix
    test "x$exec_prefix" = xNONE && exec_prefix=$prefix
    eval "from=\"$2\" to=\"$3\""
    eval "from=\"$from\" to=\"$to\""
    realpath --canonicalize-missing --no-symlinks --relative-to="$from/" "$to/"`
test -n "$$1" || AC_MSG_ERROR([realpath from GNU coreutils is needed])
AC_SUBST([$1])
])
