cuda_test_scripts = test/cuda/absent.sh test/cuda/collectives.sh \
	test/cuda/example.sh test/cuda/faults.sh test/cuda/gpu_check.sh \
	test/cuda/kernels.sh \
	test/cuda/frozen.sh test/cuda/nccl.sh test/cuda/ordered.sh test/cuda/paths.sh \
	test/cuda/refusals.sh test/cuda/semantics.sh test/cuda/sends.sh \
	test/cuda/stalls.sh \
	test/cuda/streams.sh test/cuda/suite.sh
EXTRA_DIST += $(cuda_test_scripts) test/cuda/env.sh test/cuda/no_cuda.sh \
	test/cuda/adapter_job.py test/cuda/check_spans.py \
	test/cuda/tensorflow_job.py test/cuda/torch_job.py

check_PROGRAMS += test/cuda/absent
test_cuda_absent_LDADD = $(test_libs)

if HAVE_NVCC
# The -rpath has libtool make a shared library. It is never installed.
check_LTLIBRARIES += test/cuda/standin/libcuda.la
test_cuda_standin_libcuda_la_SOURCES = \
	test/cuda/standin/context.c \
	test/cuda/standin/control.h \
	test/cuda/standin/counters.c \
	test/cuda/standin/event.c \
	test/cuda/standin/graph.c \
	test/cuda/standin/kernels.cc test/cuda/standin/kernels.h \
	test/cuda/standin/memory.c \
	test/cuda/standin/module.c \
	test/cuda/standin/nccl.c test/cuda/standin/nccl.h \
	test/cuda/standin/nccl_arithmetic.c \
	test/cuda/standin/nccl_enqueue.c \
	test/cuda/standin/nccl_kernel.c \
	test/cuda/standin/standin.h \
	test/cuda/standin/stream.c test/cuda/standin/stream.h
test_cuda_standin_libcuda_la_LIBADD = test/cuda/libfatbin.la
test_cuda_standin_libcuda_la_LDFLAGS = -rpath /nowhere -version-number 1 \
	$(NODELETE_FLAGS)

check_LTLIBRARIES += test/cuda/libfatbin.la
test_cuda_libfatbin_la_SOURCES = test/cuda/fatbin.c test/cuda/fatbin.h

# Libtool must not see the stand-in, or it would tie programs to it. They ask
# for any libcuda.so.1, and get the one that LD_LIBRARY_PATH leads to.
cuda_standin = test/cuda/standin/.libs/libcuda.so
$(cuda_standin): test/cuda/standin/libcuda.la
	$(AM_V_at)ln -sf libcuda.so.1 test/cuda/standin/.libs/libnccl.so.2
cuda_test_libs = $(test_libs) $(cuda_standin)

cuda_test_device = test/cuda/device.c test/cuda/device.h
cuda_test_fixture = test/cuda/fixture.c test/cuda/fixture.h $(cuda_test_device)
cuda_test_memory = test/cuda/device_memory.c $(cuda_test_fixture)

check_PROGRAMS += test/cuda/collectives test/cuda/faults test/cuda/paths \
	test/cuda/refusals test/cuda/semantics test/cuda/sends \
	test/cuda/stalls test/cuda/streams \
	test/cuda/test_image test/cuda/test_nccl_header
test_cuda_collectives_SOURCES = test/cuda/collectives.c $(cuda_test_fixture) \
	test/cuda/device_case.c test/cuda/device_case.h
test_cuda_collectives_LDADD = $(cuda_test_libs)
test_cuda_faults_SOURCES = test/cuda/faults.c $(cuda_test_fixture)
test_cuda_faults_LDFLAGS = -Wl,--wrap=malloc,--wrap=calloc
test_cuda_faults_LDADD = $(cuda_test_libs)
check_PROGRAMS += test/cuda/frozen test/cuda/nccl test/cuda/ordered
test_cuda_frozen_SOURCES = test/cuda/frozen.c $(cuda_test_fixture)
test_cuda_frozen_LDADD = $(cuda_test_libs)
test_cuda_nccl_SOURCES = test/cuda/nccl.c $(cuda_test_fixture)
test_cuda_nccl_LDADD = $(cuda_test_libs)
test_cuda_ordered_SOURCES = test/cuda/ordered.c $(cuda_test_fixture)
test_cuda_ordered_LDADD = $(cuda_test_libs)
test_cuda_paths_SOURCES = test/cuda/paths.c $(cuda_test_fixture)
test_cuda_paths_LDADD = $(cuda_test_libs)
test_cuda_refusals_SOURCES = test/cuda/refusals.c $(cuda_test_fixture)
test_cuda_refusals_LDADD = $(cuda_test_libs)
test_cuda_semantics_SOURCES = test/cuda/semantics.c $(cuda_test_device)
test_cuda_semantics_LDADD = $(cuda_test_libs)
test_cuda_sends_SOURCES = test/cuda/sends.c $(cuda_test_fixture)
test_cuda_sends_LDADD = $(cuda_test_libs)
test_cuda_stalls_SOURCES = test/cuda/stalls.c $(cuda_test_fixture)
test_cuda_stalls_LDADD = $(cuda_test_libs)
test_cuda_streams_SOURCES = test/cuda/streams.c $(cuda_test_fixture)
test_cuda_streams_LDADD = $(cuda_test_libs)
test_cuda_test_image_LDADD = test/cuda/libfatbin.la $(test_libs)
test_cuda_test_nccl_header_LDADD = $(test_libs)

check_PROGRAMS += test/cuda/kernels
test_cuda_kernels_SOURCES = test/cuda/kernels.c $(cuda_test_fixture)
test_cuda_kernels_LDADD = $(cuda_test_libs)

check_PROGRAMS += test/cuda/test_cuda_header
TESTS += test/cuda/test_cuda_header
test_cuda_test_cuda_header_LDADD = $(test_libs)

# The tests of test/mpi, on device memory.
check_PROGRAMS += test/cuda/join test/cuda/moves test/cuda/random \
	test/cuda/reduce test/cuda/int8 test/cuda/adasum
test_cuda_adasum_SOURCES = test/mpi/test_adasum.c $(cuda_test_memory)
test_cuda_adasum_LDADD = $(test_cuda_join_LDADD)
test_cuda_int8_SOURCES = test/mpi/test_int8.c $(cuda_test_memory)
test_cuda_int8_LDADD = $(test_cuda_join_LDADD)
test_cuda_join_SOURCES = test/mpi/test_join.c $(cuda_test_memory)
test_cuda_join_LDADD = test/mpi/libjob.la $(cuda_test_libs)
test_cuda_moves_SOURCES = test/mpi/test_moves.c $(cuda_test_memory)
test_cuda_moves_LDADD = $(test_cuda_join_LDADD)
test_cuda_random_SOURCES = test/mpi/test_random.c $(cuda_test_memory)
test_cuda_random_LDADD = $(test_cuda_join_LDADD)
test_cuda_reduce_SOURCES = test/mpi/test_reduce.c $(cuda_test_memory)
test_cuda_reduce_LDADD = $(test_cuda_join_LDADD)

check_PROGRAMS += test/cuda/measure
test_cuda_measure_SOURCES = test/cuda/measure.c bench/common/models.c $(cuda_test_fixture)
test_cuda_measure_CPPFLAGS = $(AM_CPPFLAGS) $(user_cppflags)
test_cuda_measure_LDADD = $(cuda_test_libs)

check_PROGRAMS += examples/cuda_allreduce
examples_cuda_allreduce_CPPFLAGS = $(user_cppflags) $(CUDA_CFLAGS)
examples_cuda_allreduce_LDADD = librondel.la $(cuda_standin)

AM_TESTS_ENVIRONMENT += export CUDA_STUB='$(CUDA_STUB)';
TESTS += test/cuda/test_image test/cuda/test_nccl_header $(cuda_test_scripts)
else
if HAVE_CUDA
AM_TESTS_ENVIRONMENT += export CUDA_REFUSAL='need the NVIDIA driver';
endif
TESTS += test/cuda/no_cuda.sh
endif
