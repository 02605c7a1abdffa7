# The kernel tests for 64-bit Arm, which `./dev test neon` builds and emulates.
# They need no MPI, so this does without a cross configure.
# Variables: top (the sources), cunit (its prefix) and CFLAGS.

VPATH = $(top)
CC = aarch64-linux-gnu-gcc
CPPFLAGS = -D_GNU_SOURCE -I$(top) -I$(cunit)/include -MMD -MP

kernels := $(patsubst $(top)/%.c,%.o,$(wildcard $(top)/ops/cpu/*.c))
objects := $(kernels) core/util/dtype.o core/util/log.o core/util/status.o \
	test/kernels/kernel_case.o test/support/reference.o test/support/suite.o \
	test/support/reference_adasum.o test/support/reference_int8.o

all: test_kernels test_fpmode test_int8 test_adasum

test_kernels test_fpmode test_int8 test_adasum: %: test/kernels/%.o $(objects)
	$(CC) $(CFLAGS) -static -o $@ $^ -L$(cunit)/lib/aarch64-linux-gnu -lcunit -lm

%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

-include $(wildcard */*.d */*/*.d)
