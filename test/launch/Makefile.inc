launch_tests = test/launch/launchers test/launch/rendezvous
check_PROGRAMS += $(launch_tests)
TESTS += $(launch_tests)

test_launch_launchers_LDADD = $(test_libs)
test_launch_rendezvous_SOURCES = test/launch/rendezvous.c \
	test/launch/process.c test/launch/process.h
test_launch_rendezvous_LDADD = $(test_libs)
