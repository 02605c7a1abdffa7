check_LTLIBRARIES += test/api/libcommon.la
test_api_libcommon_la_SOURCES = \
	test/api/call.c test/api/call.h \
	test/api/common.c test/api/common.h \
	test/api/transfer.c test/api/transfer.h

# These link the shared library, as users do.
api_libs = test/api/libcommon.la test/libsupport.la librondel.la $(MPI_LIBS)
check_PROGRAMS += \
	test/api/alloc \
	test/api/allocators \
	test/api/arguments \
	test/api/group_leaks \
	test/api/counters \
	test/api/shutdown \
	test/api/engines \
	test/api/groups \
	test/api/join \
	test/api/p2p_failures \
	test/api/p2p \
	test/api/mismatch \
	test/api/plans \
	test/api/process \
	test/api/reconcile \
	test/api/released/program \
	test/api/requests \
	test/api/sanitizer \
	test/api/stopped_peers
test_api_alloc_LDADD = $(api_libs)
test_api_alloc_LDFLAGS = -no-install
test_api_allocators_LDADD = $(api_libs)
test_api_allocators_LDFLAGS = -no-install
test_api_arguments_LDADD = $(api_libs)
test_api_arguments_LDFLAGS = -no-install
test_api_group_leaks_LDADD = $(api_libs)
test_api_group_leaks_LDFLAGS = -no-install
test_api_counters_LDADD = $(api_libs)
test_api_counters_LDFLAGS = -no-install
test_api_shutdown_LDADD = $(api_libs)
test_api_shutdown_LDFLAGS = -no-install
test_api_engines_LDADD = $(api_libs)
test_api_engines_LDFLAGS = -no-install
test_api_groups_LDADD = $(api_libs)
test_api_groups_LDFLAGS = -no-install
test_api_join_LDADD = $(api_libs)
test_api_join_LDFLAGS = -no-install
test_api_p2p_failures_LDADD = $(api_libs)
test_api_p2p_failures_LDFLAGS = -no-install
test_api_p2p_LDADD = $(api_libs)
test_api_p2p_LDFLAGS = -no-install
test_api_mismatch_LDADD = $(api_libs)
test_api_mismatch_LDFLAGS = -no-install
test_api_plans_LDADD = $(api_libs)
test_api_plans_LDFLAGS = -no-install
test_api_process_LDADD = $(api_libs)
test_api_process_LDFLAGS = -no-install
test_api_reconcile_LDADD = $(api_libs)
test_api_reconcile_LDFLAGS = -no-install
test_api_released_program_SOURCES = test/api/released/program.c \
	test/api/released/rondel.h
test_api_released_program_LDADD = librondel.la
test_api_released_program_LDFLAGS = -no-install
test_api_requests_LDADD = $(api_libs)
test_api_requests_LDFLAGS = -no-install
test_api_sanitizer_LDADD = $(api_libs)
test_api_sanitizer_LDFLAGS = -no-install
test_api_stopped_peers_LDADD = $(api_libs)
test_api_stopped_peers_LDFLAGS = -no-install

api_scripts = test/api/test_alloc.sh \
	test/api/test_calls.sh test/api/test_counters.sh \
	test/api/test_groups.sh test/api/test_header.sh test/api/test_process.sh \
	test/api/test_plans.sh test/api/test_released.sh test/api/test_sanitizer.sh
TESTS += $(api_scripts)
EXTRA_DIST += $(api_scripts)
AM_TESTS_ENVIRONMENT += export CC='$(CC)' CXX='$(CXX)' \
	ENGINE_CFLAGS='$(MPI_CFLAGS) $(HWLOC_CFLAGS)' \
	ENGINE_LIBS='$(LDFLAGS) $(MPI_LIBS) $(HWLOC_LIBS) $(LIBS) -pthread';
