host_tests = test/hosts/collectives.sh test/hosts/networks.sh
TESTS += $(host_tests)
EXTRA_DIST += $(host_tests) test/hosts/env.sh test/hosts/two-hosts.sh
