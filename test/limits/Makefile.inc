check_PROGRAMS += test/limits/allreduce test/limits/registry \
	test/limits/requests
limits_scripts = test/limits/full_disk.sh test/limits/idle_fabric.sh \
	test/limits/requests.sh test/limits/small_shm.sh
TESTS += test/limits/registry $(limits_scripts)
EXTRA_DIST += $(limits_scripts) test/limits/mounts.sh

test_limits_allreduce_LDADD = test/libsupport.la librondel.la
test_limits_allreduce_LDFLAGS = -no-install
test_limits_registry_LDADD = $(test_libs)
test_limits_requests_LDADD = $(api_libs)
test_limits_requests_LDFLAGS = -no-install
