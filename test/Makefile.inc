# Programs in TESTS run directly. Scripts run in bash and source support/env.sh.
TEST_EXTENSIONS = .sh
SH_LOG_COMPILER = bash
AM_TESTS_ENVIRONMENT = export MPIRUN='$(MPIRUN)' SANITIZER='$(SANITIZER)' \
	top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)';
# ./dev runs these with pytest.
EXTRA_DIST += test/bench test/c10d test/command test/conftest.py test/horovod \
	test/keras test/perfetto test/python test/tensorflow test/torch \
	test/ray test/torch_cuda test/trainers test/wheel \
	test/support/adasum.py test/support/elastic_jobs.py \
	test/support/elastic_torch.py \
	test/support/events.py test/support/horovod_jobs.py \
	test/support/joined_batch.py test/support/opaque_device.py \
	test/support/pytest_jobs.py test/support/pytest_ranks.py \
	test/support/pytest_traces.py
EXTRA_DIST += test/support/env.sh

if HAVE_CUNIT
check_LTLIBRARIES += test/libsupport.la
test_libsupport_la_SOURCES = \
	test/support/collective.c test/support/collective.h \
	test/support/heap.h test/support/modes.h \
	test/support/mpi_copies.h test/support/norm.h \
	test/support/random.h test/support/wait.c test/support/wait.h \
	test/support/reference.c test/support/reference.h \
	test/support/reference_adasum.c test/support/reference_adasum.h \
	test/support/reference_int8.c test/support/reference_int8.h \
	test/support/suite.c test/support/suite.h
test_libsupport_la_LIBADD = $(CUNIT_LIBS)
test_libs = test/libsupport.la libengine.la

include test/unit/Makefile.inc
include test/kernels/Makefile.inc
include test/mpi/Makefile.inc
include test/launch/Makefile.inc
include test/hosts/Makefile.inc
include test/elastic/Makefile.inc
include test/faults/Makefile.inc
include test/ucx/Makefile.inc
include test/api/Makefile.inc
include test/fuzz/Makefile.inc
include test/limits/Makefile.inc
include test/timeline/Makefile.inc
include test/cuda/Makefile.inc
include test/cuda/ptx/Makefile.inc
include test/programs/Makefile.inc
else
check-local:
	@echo "CUnit is missing: install libcunit1-dev (Debian, Ubuntu) or" \
	    "cunit (conda-forge), then run configure again" >&2; exit 1
endif
