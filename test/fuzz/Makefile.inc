fuzz_tests = test/fuzz/control test/fuzz/rendezvous test/fuzz/settings
check_PROGRAMS += $(fuzz_tests)
TESTS += $(fuzz_tests)
EXTRA_DIST += test/fuzz/search.sh

fuzz_driver = test/fuzz/main.c test/fuzz/target.h
test_fuzz_control_SOURCES = $(fuzz_driver) test/fuzz/control.c \
	test/fuzz/script.c test/fuzz/script.h
test_fuzz_control_LDADD = $(test_libs)
test_fuzz_rendezvous_SOURCES = $(fuzz_driver) test/fuzz/rendezvous.c
test_fuzz_rendezvous_LDADD = $(test_libs)
test_fuzz_settings_SOURCES = $(fuzz_driver) test/fuzz/settings.c
test_fuzz_settings_LDADD = $(test_libs)
