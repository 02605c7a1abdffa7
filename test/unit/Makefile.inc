unit_tests = test/unit/cpu_quota test/unit/detector test/unit/fabric \
	test/unit/fusion test/unit/interfaces test/unit/protocol \
	test/unit/routes test/unit/settings test/unit/topology test/unit/wait_policy
check_PROGRAMS += $(unit_tests)
TESTS += $(unit_tests)

test_unit_cpu_quota_LDADD = $(test_libs)
test_unit_wait_policy_LDADD = $(test_libs)
test_unit_fabric_LDADD = $(test_libs)
test_unit_interfaces_LDADD = $(test_libs)
test_unit_routes_LDADD = $(test_libs)
test_unit_fusion_LDADD = $(test_libs)
test_unit_protocol_SOURCES = test/unit/protocol.c \
	test/unit/simulation.c test/unit/simulation.h
test_unit_protocol_LDADD = $(test_libs)
test_unit_settings_CPPFLAGS = $(AM_CPPFLAGS) -DSOURCE_DIR='"$(abs_top_srcdir)"'
test_unit_settings_LDADD = $(test_libs)
test_unit_topology_LDADD = $(test_libs)
test_unit_detector_SOURCES = test/unit/detector.c \
	test/unit/detector_simulation.c test/unit/detector_simulation.h
test_unit_detector_LDADD = $(test_libs)

check_PROGRAMS += test/unit/gpu_affinity
TESTS += test/unit/gpu_affinity
EXTRA_DIST += test/unit/two_sockets.xml
test_unit_gpu_affinity_CPPFLAGS = $(test_unit_settings_CPPFLAGS)
test_unit_gpu_affinity_LDADD = $(test_libs)

check_PROGRAMS += test/unit/fast_paths
TESTS += test/unit/fast_paths.sh
EXTRA_DIST += test/unit/fast_paths.sh
test_unit_fast_paths_LDADD = $(test_libs)
test_unit_fast_paths_LDFLAGS = \
	-Wl,--wrap=rondel__call_init,--wrap=rondel__runner_add \
	-Wl,--wrap=rondel__call_build_payload,--wrap=rondel__request_create \
	-Wl,--wrap=rondel__idle_poll

check_PROGRAMS += test/unit/bootstrap
TESTS += test/unit/bootstrap.sh
EXTRA_DIST += test/unit/bootstrap.sh
test_unit_bootstrap_LDADD = $(test_libs)

check_PROGRAMS += test/unit/thread_states
TESTS += test/unit/thread_states.sh
EXTRA_DIST += test/unit/thread_states.sh
test_unit_thread_states_LDADD = $(test_libs)
