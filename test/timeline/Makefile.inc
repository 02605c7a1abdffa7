timeline_tests = test/timeline/test_ring test/timeline/test_format \
	test/timeline/test_recorder
check_PROGRAMS += $(timeline_tests)
TESTS += $(timeline_tests)

test_timeline_test_ring_LDADD = $(test_libs)
test_timeline_test_format_LDADD = $(test_libs)
test_timeline_test_recorder_LDADD = $(test_libs)
