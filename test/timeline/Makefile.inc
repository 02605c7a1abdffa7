timeline_tests = test/timeline/test_ring test/timeline/test_format \
	test/timeline/test_recorder
check_PROGRAMS += $(timeline_tests)
TESTS += $(timeline_tests)

test_timeline_test_ring_LDADD = $(test_libs)
test_timeline_test_format_LDADD = $(test_libs)
test_timeline_test_recorder_LDADD = $(test_libs)

check_PROGRAMS += test/timeline/gather test/timeline/traced
timeline_scripts = test/timeline/test_gather.sh test/timeline/test_traced.sh
TESTS += $(timeline_scripts)
EXTRA_DIST += $(timeline_scripts) test/timeline/common.sh \
	test/timeline/check_trace.py

test_timeline_gather_LDADD = $(test_libs)
test_timeline_traced_LDADD = test/libsupport.la librondel.la
test_timeline_traced_LDFLAGS = -no-install
