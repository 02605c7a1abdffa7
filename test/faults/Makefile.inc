check_PROGRAMS += test/faults/faults
test_faults_faults_SOURCES = test/faults/faults.c test/faults/other_calls.c \
	test/faults/other_calls.h
test_faults_faults_LDADD = $(test_libs)
test_faults_faults_LDFLAGS = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc \
	-Wl,--wrap=aligned_alloc,--wrap=strdup,--wrap=strndup,--wrap=free \
	-Wl,--wrap=rondel__comm_send

check_PROGRAMS += test/faults/scenarios
test_faults_scenarios_LDADD = $(test_libs)

fault_tests = test/faults/faults.sh test/faults/watchdog.sh \
	test/faults/link_down.sh
TESTS += $(fault_tests)
EXTRA_DIST += $(fault_tests) test/faults/cases.sh
