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

# Built by ./dev bench.
EXTRA_PROGRAMS = bench/mpi-alone
CLEANFILES += bench/mpi-alone
bench_mpi_alone_SOURCES = bench/alone.c bench/collective.c \
	bench/contender_mpi.c bench/contender_rondel.c bench/contents.c \
	bench/gpu.c bench/job.c bench/models.c bench/options.c bench/pattern.c \
	bench/route.c bench/timing.c bench/workload.c
bench_mpi_alone_CPPFLAGS = $(bench_rondel_bench_CPPFLAGS)
bench_mpi_alone_LDADD = $(bench_rondel_bench_LDADD)

EXTRA_DIST += bench/compare bench/replica_check.py bench/trace_report.py
