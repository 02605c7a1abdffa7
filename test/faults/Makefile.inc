check_PROGRAMS += test/faults/faults
test_faults_faults_SOURCES = test/faults/faults.c test/faults/tour.c \
	test/faults/tour.h
test_faults_faults_LDADD = $(test_libs)
test_faults_faults_LDFLAGS = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc \
	-Wl,--wrap=aligned_alloc,--wrap=strdup,--wrap=strndup,--wrap=free

check_PROGRAMS += test/faults/scenes
test_faults_scenes_LDADD = libengine.la

fault_tests = test/faults/faults.sh test/faults/watchdog.sh test/faults/cut.sh
TESTS += $(fault_tests)
EXTRA_DIST += $(fault_tests) test/faults/stage.sh
