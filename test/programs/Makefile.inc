program_tests = \
	test/programs/bench_collectives.sh \
	test/programs/bench_errors.sh \
	test/programs/bench_gpu.sh \
	test/programs/bench_output.sh \
	test/programs/example.sh \
	test/programs/install.sh \
	test/programs/layout.sh \
	test/programs/train_accuracy.sh \
	test/programs/train_errors.sh \
	test/programs/train_ranks.sh
TESTS += $(program_tests)
EXTRA_DIST += $(program_tests) \
	test/programs/check_bench.py \
	test/programs/check_train.py \
	test/programs/common.sh \
	test/programs/write_idx.py \
	test/support/lsan.supp test/support/tsan.supp

# These copies of the programs corrupt rank 1's results, which they must notice.
check_PROGRAMS += test/programs/faulty_bench
test_programs_faulty_bench_SOURCES = test/programs/faulty.c \
	test/programs/faulty_moves.c
test_programs_faulty_bench_LDADD = $(bench_rondel_bench_OBJECTS) \
	$(bench_rondel_bench_LDADD)
EXTRA_test_programs_faulty_bench_DEPENDENCIES = bench/rondel-bench$(EXEEXT)

if HAVE_ZLIB
check_PROGRAMS += test/programs/faulty_train
test_programs_faulty_train_SOURCES = test/programs/faulty.c
test_programs_faulty_train_LDADD = $(examples_train_train_OBJECTS) \
	$(examples_train_train_LDADD)
EXTRA_test_programs_faulty_train_DEPENDENCIES = examples/train/train$(EXEEXT)
endif
