EXTRA_DIST += test/cuda/ptx/is_current.sh test/cuda/ptx/runs.sh \
	test/cuda/ptx/runtime.h test/cuda/ptx/translate.py

if HAVE_CUDA
check_PROGRAMS += test/cuda/ptx/compare
test_cuda_ptx_compare_SOURCES = test/cuda/ptx/compare.c test/cuda/ptx/kernel.h \
	test/cuda/ptx/machine.c test/cuda/ptx/machine.h
test_cuda_ptx_compare_LDADD = $(test_libs)

AM_TESTS_ENVIRONMENT += export CC='$(CC)';
TESTS += test/cuda/ptx/runs.sh
endif

if HAVE_NVCC
AM_TESTS_ENVIRONMENT += export NVCC='$(NVCC)' NVCCFLAGS='$(NVCCFLAGS)';
TESTS += test/cuda/ptx/is_current.sh
endif
