# CUDA is used when nvcc is found.
AC_DEFUN([RONDEL_CUDA], [
rondel_cuda_summary=no
AM_CONDITIONAL([HAVE_CUDA], [false])
])
