ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) $(MPI_CFLAGS) $(HWLOC_CFLAGS) \
	$(CUNIT_CFLAGS)
# Contraction would make results depend on the instruction set.
common_flags = -pthread -ffp-contract=off $(WARNING_FLAGS) $(SANITIZER_FLAGS)
# Structs copied as vectors just after they are written stall small calls.
AM_CFLAGS = -std=c11 -fvisibility=hidden -fno-tree-slp-vectorize \
	-Wstrict-prototypes -Wmissing-prototypes $(common_flags)
AM_CXXFLAGS = -std=c++17 $(common_flags)

# For programs that see the public header only.
user_cppflags = -D_GNU_SOURCE -I$(srcdir)/core

# Tests link libengine, where the internal functions are still visible.
noinst_LTLIBRARIES = libengine.la
libengine_la_SOURCES =
nodist_libengine_la_SOURCES =
libengine_la_LIBADD = $(MPI_LIBS) $(HWLOC_LIBS)

lib_LTLIBRARIES = librondel.la
librondel_la_SOURCES =
librondel_la_LIBADD = libengine.la
librondel_la_LDFLAGS = -version-info $(RONDEL_ABI) -no-undefined \
	$(NODELETE_FLAGS)

include_HEADERS = core/rondel.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = rondel.pc

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md README.md autogen.sh dev docs \
	ruff.toml scripts

include core/Makefile.inc
include timeline/Makefile.inc
include ops/Makefile.inc
include ops/cpu/Makefile.inc
include ops/cuda/Makefile.inc
include coordinator/Makefile.inc
include bench/Makefile.inc
include bindings/Makefile.inc
include examples/Makefile.inc
include test/Makefile.inc
