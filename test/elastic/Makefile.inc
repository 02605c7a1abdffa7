check_PROGRAMS += test/elastic/generations test/elastic/orders
test_elastic_generations_SOURCES = test/elastic/generations.c \
	test/elastic/supervisor.c test/elastic/supervisor.h
test_elastic_generations_LDADD = $(test_libs)
test_elastic_orders_LDADD = $(test_libs)

TESTS += test/elastic/generations.sh test/elastic/orders
EXTRA_DIST += test/elastic/generations.sh
EXTRA_DIST += test/elastic/soak.py test/elastic/soak_worker.py \
	test/elastic/test_carrying_over.py test/elastic/test_forks.py \
	test/elastic/test_soak.py
