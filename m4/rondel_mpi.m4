# Find MPI by asking its compiler wrapper for flags, so that CC stays free.
AC_DEFUN([RONDEL_MPI], [
AC_ARG_VAR([MPICC], [compiler wrapper of the MPI library to use])
AC_ARG_VAR([MPIRUN], [launcher of that library, for the tests])
AC_ARG_VAR([MPI_CFLAGS], [compiler flags for MPI, instead of asking MPICC])
AC_ARG_VAR([MPI_LIBS], [linker flags for MPI, instead of asking MPICC])

AC_PATH_PROGS([MPICC], [mpicc])
AC_PATH_PROGS([MPIRUN], [mpirun mpiexec], [],
    [`AS_DIRNAME(["$MPICC"])`$PATH_SEPARATOR$PATH])

AS_IF([test -z "$MPI_LIBS" && test -n "$MPICC"], [
    for flag in `$MPICC -show 2>/dev/null`; do
        AS_CASE([$flag],
            [-I/usr/include], [],
            [-I*], [MPI_CFLAGS="$MPI_CFLAGS -isystem ${flag@%:@-I}"],
            [-L*|-l*|-Wl,*], [MPI_LIBS="$MPI_LIBS $flag"])
    done])

rondel_saved_CPPFLAGS=$CPPFLAGS rondel_saved_LIBS=$LIBS
CPPFLAGS="$CPPFLAGS $MPI_CFLAGS" LIBS="$MPI_LIBS $LIBS"
AC_MSG_CHECKING([for MPI 3])
AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <mpi.h>]], [[
        MPI_Request request;
        return MPI_Ibarrier(MPI_COMM_WORLD, &request);]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([MPI is missing: install libopenmpi-dev (Debian, Ubuntu) or
openmpi (conda-forge), or set MPICC to your library's mpicc])])
CPPFLAGS=$rondel_saved_CPPFLAGS LIBS=$rondel_saved_LIBS
])
