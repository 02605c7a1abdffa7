# The GPU paths need no toolkit: the kernels are shipped as PTX, which the driver
# compiles at their first use. A working nvcc compiles them ahead, and brings the
# headers that the GPU tests need. Nothing is linked against CUDA.
AC_DEFUN([RONDEL_CUDA], [
AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
    [require the CUDA Toolkit, in DIR if given; by default it is used when
     nvcc is on PATH, in CUDA_HOME or in /usr/local/cuda, and GPUs work without
     it; --without-cuda builds a library that refuses device tensors])])
AC_ARG_VAR([NVCC], [CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [more flags for NVCC, such as -ccbin g++-12])
AC_ARG_VAR([CUDA_ARCHS], [GPUs to compile for, oldest first, such as "80 90"])

# CUDA has no driver for the other systems.
AS_CASE([$host_os], [linux*], [], [: "${with_cuda:=no}"])

rondel_cuda_problem=
AS_IF([test "$with_cuda" = no], [rondel_cuda_problem="--without-cuda"])
AS_IF([test -z "$rondel_cuda_problem"], [_RONDEL_CUDA_FIND_NVCC])
AS_IF([test -z "$rondel_cuda_problem"], [_RONDEL_CUDA_CHOOSE_ARCHS])
AS_IF([test -z "$rondel_cuda_problem"], [_RONDEL_CUDA_TRY_NVCC])
AS_IF([test -z "$rondel_cuda_problem"], [_RONDEL_CUDA_FIND_HEADERS])

AS_IF([test -z "$rondel_cuda_problem"],
    [rondel_cuda_summary="yes, compiled by $NVCC for $rondel_cuda_code"],
    [test "$with_cuda" = no],
    [rondel_cuda_summary="no"],
    [test -n "$with_cuda"],
    [AC_MSG_ERROR([the CUDA Toolkit was asked for, but $rondel_cuda_problem])],
    [rondel_cuda_summary="yes, as PTX for the driver to compile, since \
$rondel_cuda_problem"])
AM_CONDITIONAL([HAVE_CUDA], [test "$with_cuda" != no])
AM_CONDITIONAL([HAVE_NVCC], [test -z "$rondel_cuda_problem"])
AC_SUBST([CUDA_CFLAGS])
AC_SUBST([CUDA_FATBIN_FLAGS])
])

AC_DEFUN([_RONDEL_CUDA_FIND_NVCC], [
AS_CASE([$with_cuda],
    [''|yes], [rondel_cuda_path=$PATH${CUDA_HOME:+:$CUDA_HOME/bin}
               rondel_cuda_path=$rondel_cuda_path:/usr/local/cuda/bin
               rondel_cuda_place=],
    [rondel_cuda_path=$with_cuda/bin rondel_cuda_place=" from $with_cuda/bin"])
AC_PATH_PROG([NVCC], [nvcc], [], [$rondel_cuda_path])
AS_IF([test -z "$NVCC"], [rondel_cuda_problem="nvcc is \
missing$rondel_cuda_place: install nvidia-cuda-toolkit (Debian, Ubuntu) or \
cuda-nvcc (conda-forge)"])
])

# The shipped PTX feeds every architecture, so the code that the tests run is the
# code that every build has. Code for x.0 also runs on x.y. The fatbin is left
# uncompressed, so that it can be inspected without the toolkit.
AC_DEFUN([_RONDEL_CUDA_CHOOSE_ARCHS], [
rondel_cuda_archs=$CUDA_ARCHS
AS_IF([test -z "$rondel_cuda_archs"], [
    for arch in 70 75 80 90 100 120; do
        AS_IF([$NVCC --list-gpu-code 2>/dev/null | grep -x sm_$arch >/dev/null],
            [rondel_cuda_archs="$rondel_cuda_archs $arch"])
    done])
rondel_cuda_code= rondel_cuda_ptx=
for arch in $rondel_cuda_archs; do
    rondel_cuda_code=${rondel_cuda_code}sm_$arch,
    : "${rondel_cuda_ptx:=compute_$arch}"
done
rondel_cuda_code=$rondel_cuda_code$rondel_cuda_ptx
CUDA_FATBIN_FLAGS="-fatbin -Xfatbin -compress=false \
-arch=$rondel_cuda_ptx -code=$rondel_cuda_code"
AS_IF([test "$enable_werror" = yes], [CUDA_FATBIN_FLAGS="$CUDA_FATBIN_FLAGS \
-Werror all-warnings -Xptxas --warn-on-spills,--warn-on-local-memory-usage"])
])

AC_DEFUN([_RONDEL_CUDA_TRY_NVCC], [
AC_MSG_CHECKING([whether nvcc can build the kernels])
printf '%s\n' '.version 7.0' '.target sm_50' '.address_size 64' >conftest.ptx
AS_IF([AC_RUN_LOG([$NVCC $NVCCFLAGS $CUDA_FATBIN_FLAGS -o conftest.fatbin \
        conftest.ptx >&2])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     rondel_cuda_problem="$NVCC does not work (see config.log): it takes CUDA \
11.4 or later, and a C++ compiler that it accepts (NVCCFLAGS=\"-ccbin ...\")"])
])

# Toolkits are laid out in many ways, so ask nvcc which cuda.h it uses.
AC_DEFUN([_RONDEL_CUDA_FIND_HEADERS], [
AC_MSG_CHECKING([for cuda.h])
echo '@%:@include <cuda.h>' >conftest.cu
rondel_cuda_include=`$NVCC $NVCCFLAGS -M conftest.cu 2>&AS_MESSAGE_LOG_FD |
    tr ' ' '\n' | sed -n 's|/cuda\.h$||p' | sed 1q`
rm -f conftest.cu conftest.ptx conftest.fatbin
AS_CASE([$rondel_cuda_include],
    [''], [rondel_cuda_problem="cuda.h is missing: install nvidia-cuda-dev \
(Debian, Ubuntu) or cuda-cudart-dev (conda-forge)"],
    [/usr/include], [],
    [CUDA_CFLAGS="-isystem $rondel_cuda_include"])
AC_MSG_RESULT([${rondel_cuda_include:-no}])
# For the test of a job that picks it up by mistake.
AC_SUBST([CUDA_STUB], [$rondel_cuda_include/../lib/stubs/libcuda.so])
])
