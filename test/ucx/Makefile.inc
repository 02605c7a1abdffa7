check_PROGRAMS += test/ucx/header test/ucx/lost test/ucx/start
# UCX's headers are GNU C.
test_ucx_header_CFLAGS = $(AM_CFLAGS) -std=gnu11
test_ucx_header_LDADD = $(test_libs)
test_ucx_lost_SOURCES = test/ucx/lost.c test/ucx/ranks.c test/ucx/ranks.h
test_ucx_lost_LDADD = $(test_libs)
test_ucx_start_SOURCES = test/ucx/start.c test/ucx/ranks.c test/ucx/ranks.h
test_ucx_start_LDADD = $(test_libs)

ucx_tests = test/ucx/collectives.sh test/ucx/faults.sh test/ucx/hosts.sh \
	test/ucx/lost.sh test/ucx/start.sh test/ucx/watchdog.sh
TESTS += test/ucx/header $(ucx_tests)
EXTRA_DIST += $(ucx_tests)
