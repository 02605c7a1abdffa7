AC_PREREQ([2.69])
AC_INIT([rondel], m4_esyscmd_s([awk '/define RONDEL_VERSION_/ {
    printf "%s%s", dot, $3; dot = "." }' core/rondel.h]))
AC_CONFIG_SRCDIR([core/rondel.h])

# Autoconf clears away core dumps, and would complain of the folder core/.
rm () {
    for rondel_file; do
        shift
        test "$rondel_file" = core || set -- "$[]@" "$rondel_file"
    done
    command rm "$[]@"
}

AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

# The ABI's current:revision:age, which is not the release number.
AC_SUBST([RONDEL_ABI], [1:0:1])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

RONDEL_COMPILER
RONDEL_MPI
RONDEL_LIBRARIES
RONDEL_CUDA

AC_CONFIG_FILES([Makefile rondel.pc])
AC_OUTPUT

AC_MSG_NOTICE([Rondel $PACKAGE_VERSION
  MPI:      $MPI_LIBS
  CUDA:     $rondel_cuda_summary
  tests:    $rondel_cunit_summary
  training: $rondel_zlib_summary])
