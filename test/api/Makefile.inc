check_LTLIBRARIES += test/api/libcommon.la
test_api_libcommon_la_SOURCES = \
	test/api/call.c test/api/call.h \
	test/api/common.c test/api/common.h

# These link the shared library, as users do.
api_libs = test/api/libcommon.la test/libsupport.la librondel.la $(MPI_LIBS)
check_PROGRAMS += test/api/arguments test/api/engines test/api/mismatch \
	test/api/endings test/api/process test/api/requests
test_api_endings_LDADD = $(api_libs)
test_api_endings_LDFLAGS = -no-install
test_api_arguments_LDADD = $(api_libs)
test_api_arguments_LDFLAGS = -no-install
test_api_engines_LDADD = $(api_libs)
test_api_engines_LDFLAGS = -no-install
test_api_mismatch_LDADD = $(api_libs)
test_api_mismatch_LDFLAGS = -no-install
test_api_process_LDADD = $(api_libs)
test_api_process_LDFLAGS = -no-install
test_api_requests_LDADD = $(api_libs)
test_api_requests_LDFLAGS = -no-install

api_scripts = test/api/test_calls.sh test/api/test_header.sh \
	test/api/test_process.sh
TESTS += $(api_scripts)
EXTRA_DIST += $(api_scripts)
AM_TESTS_ENVIRONMENT += export CC='$(CC)' CXX='$(CXX)';
