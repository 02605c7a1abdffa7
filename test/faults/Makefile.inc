check_PROGRAMS += test/faults/faults
test_faults_faults_SOURCES = test/faults/faults.c test/faults/tour.c \
	test/faults/tour.h
test_faults_faults_LDADD = $(test_libs)
test_faults_faults_LDFLAGS = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc \
	-Wl,--wrap=aligned_alloc,--wrap=strdup,--wrap=strndup,--wrap=free

TESTS += test/faults/faults.sh
EXTRA_DIST += test/faults/faults.sh
