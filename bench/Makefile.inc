bin_PROGRAMS += bench/rondel-bench
# The Python package builds the first list as the program, with loader.c, and
# the second as a plug-in for each MPI.
bench_sources = \
	bench/common/collective.c bench/common/collective.h \
	bench/common/gpu.c bench/common/gpu.h \
	bench/common/job.c bench/common/job.h \
	bench/common/models.c bench/common/models.h \
	bench/common/options.c bench/common/options.h \
	bench/common/pattern.c bench/common/pattern.h \
	bench/calls.h bench/calls_rondel.c \
	bench/check.c bench/check.h \
	bench/footprint.c bench/footprint.h \
	bench/main.c \
	bench/mpi/rival.h \
	bench/report.c bench/report.h \
	bench/timing.c bench/timing.h \
	bench/workload.c bench/workload.h
bench_mpi_sources = bench/mpi/rival.c bench/common/collective.c
bench_rondel_bench_SOURCES = $(bench_sources) bench/mpi/rival.c
bench_rondel_bench_CPPFLAGS = $(user_cppflags) $(MPI_CFLAGS)
bench_rondel_bench_LDADD = librondel.la $(MPI_LIBS)

# These programs are for ./dev bench.
check_PROGRAMS += bench/idle-groups
EXTRA_PROGRAMS = bench/mpi-baseline
CLEANFILES += bench/mpi-baseline
bench_idle_groups_SOURCES = bench/idle_groups.c bench/common/job.c \
	$(bench_mpi_sources)
bench_idle_groups_CPPFLAGS = $(bench_rondel_bench_CPPFLAGS)
bench_idle_groups_LDADD = $(bench_rondel_bench_LDADD)
bench_mpi_baseline_SOURCES = bench/mpi/baseline.c \
	bench/common/collective.c bench/common/gpu.c bench/common/job.c \
	bench/common/models.c bench/common/options.c bench/common/pattern.c \
	bench/mpi/rival.c bench/calls_rondel.c bench/check.c bench/timing.c \
	bench/workload.c
bench_mpi_baseline_CPPFLAGS = $(bench_rondel_bench_CPPFLAGS)
bench_mpi_baseline_LDADD = $(bench_rondel_bench_LDADD)

EXTRA_DIST += bench/mpi/loader.c \
	bench/compare bench/replica_check.py bench/trace_report.py
