launch_tests = test/launch/launchers test/launch/rendezvous \
	test/launch/secret_stays
launch_scripts = test/launch/by_hand.sh test/launch/slurm.sh
check_PROGRAMS += $(launch_tests)
TESTS += $(launch_tests) $(launch_scripts)
EXTRA_DIST += $(launch_scripts) test/launch/env.sh test/launch/with-slurm.sh

test_launch_launchers_LDADD = $(test_libs)
test_launch_rendezvous_SOURCES = test/launch/rendezvous.c \
	test/launch/process.c test/launch/process.h
test_launch_rendezvous_LDADD = $(test_libs)
test_launch_secret_stays_LDADD = $(test_libs)
test_launch_secret_stays_LDFLAGS = -Wl,--wrap=rondel__bootstrap_broadcast
