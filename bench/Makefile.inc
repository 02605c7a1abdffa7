bin_PROGRAMS += bench/rondel-bench
bench_rondel_bench_SOURCES = \
	bench/collective.c bench/collective.h \
	bench/contender.h bench/contender_mpi.c bench/contender_rondel.c \
	bench/contents.c bench/contents.h \
	bench/footprint.c bench/footprint.h \
	bench/gpu.c bench/gpu.h \
	bench/help.c bench/help.h \
	bench/job.c bench/job.h \
	bench/main.c \
	bench/models.c bench/models.h \
	bench/names.c bench/names.h \
	bench/options.c bench/options.h \
	bench/pattern.c bench/pattern.h \
	bench/report.c bench/report.h \
	bench/route.c bench/route.h \
	bench/timing.c bench/timing.h \
	bench/tracing.c bench/tracing.h \
	bench/workload.c bench/workload.h
bench_rondel_bench_CPPFLAGS = $(user_cppflags) $(MPI_CFLAGS)
bench_rondel_bench_LDADD = librondel.la $(MPI_LIBS)

EXTRA_DIST += bench/frameworks.sh bench/gradient_sets.py bench/trace_report.py \
	bench/tensorflow.sh bench/tensorflow_gradients.py \
	bench/torch.sh bench/torch_gradients.py
