check_PROGRAMS += test/kernels/test_reference test/kernels/test_kernels \
	test/kernels/test_fpmode test/kernels/test_int8 test/kernels/test_adasum
TESTS += test/kernels/test_reference test/kernels/test_kernels \
	test/kernels/test_fpmode test/kernels/test_int8 test/kernels/test_adasum

test_kernels_test_reference_LDADD = $(test_libs)
test_kernels_test_kernels_SOURCES = test/kernels/test_kernels.c \
	test/kernels/kernel_case.c test/kernels/kernel_case.h
test_kernels_test_kernels_LDADD = $(test_libs)
test_kernels_test_fpmode_LDADD = $(test_libs)
test_kernels_test_adasum_LDADD = $(test_libs)
test_kernels_test_int8_LDADD = $(test_libs)

EXTRA_DIST += test/kernels/neon.mk
