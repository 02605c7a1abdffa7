check_LTLIBRARIES += test/mpi/libjob.la
test_mpi_libjob_la_SOURCES = \
	test/mpi/expected.c test/mpi/expected.h \
	test/mpi/call.c test/mpi/call.h \
	test/mpi/job.c test/mpi/job.h \
	test/mpi/tensor.c test/mpi/tensor.h test/mpi/memory.h \
	test/mpi/group.c test/mpi/group.h \
	test/mpi/workload.c test/mpi/workload.h

check_LTLIBRARIES += test/mpi/libhost.la
test_mpi_libhost_la_SOURCES = test/mpi/host_memory.c

# The shared library, so that these tests reach only what users can.
mpi_test_libs = test/mpi/libjob.la test/mpi/libhost.la test/libsupport.la \
	librondel.la $(MPI_LIBS)

check_PROGRAMS += \
	test/mpi/test_adasum \
	test/mpi/test_allreduce \
	test/mpi/test_broadcast \
	test/mpi/test_groups \
	test/mpi/test_huge \
	test/mpi/test_int8 \
	test/mpi/test_join \
	test/mpi/test_matching \
	test/mpi/test_moves \
	test/mpi/test_random \
	test/mpi/test_reduce \
	test/mpi/test_same_bits \
	test/mpi/test_shared
test_mpi_test_adasum_LDADD = $(mpi_test_libs)
test_mpi_test_allreduce_LDADD = $(mpi_test_libs)
test_mpi_test_broadcast_LDADD = $(mpi_test_libs)
test_mpi_test_groups_LDADD = $(mpi_test_libs)
test_mpi_test_huge_LDADD = $(mpi_test_libs)
test_mpi_test_int8_LDADD = $(mpi_test_libs)
test_mpi_test_join_LDADD = $(mpi_test_libs)
test_mpi_test_matching_LDADD = $(mpi_test_libs)
test_mpi_test_moves_LDADD = $(mpi_test_libs)
test_mpi_test_random_LDADD = $(mpi_test_libs)
test_mpi_test_reduce_LDADD = $(mpi_test_libs)
test_mpi_test_same_bits_LDADD = $(mpi_test_libs)
test_mpi_test_shared_LDADD = test/mpi/libjob.la test/libsupport.la \
	librondel.la $(MPI_LIBS)

mpi_test_scripts = \
	test/mpi/adasum.sh \
	test/mpi/allreduce.sh \
	test/mpi/broadcast.sh \
	test/mpi/groups.sh \
	test/mpi/huge.sh \
	test/mpi/int8.sh \
	test/mpi/join.sh \
	test/mpi/matching.sh \
	test/mpi/moves.sh \
	test/mpi/random.sh \
	test/mpi/reduce.sh \
	test/mpi/same_bits.sh \
	test/mpi/shared.sh
TESTS += $(mpi_test_scripts)
EXTRA_DIST += $(mpi_test_scripts)
