libengine_la_SOURCES += \
	ops/cpu/adasum.h ops/cpu/adasum_format.h \
	ops/cpu/avx2.c \
	ops/cpu/avx512.c \
	ops/cpu/copy.c ops/cpu/copy.h \
	ops/cpu/fpmode.h \
	ops/cpu/generic.c \
	ops/cpu/identity.c \
	ops/cpu/int8.h ops/cpu/int8_format.h \
	ops/cpu/integer.c \
	ops/cpu/isa.c ops/cpu/isa.h \
	ops/cpu/kernel.c ops/cpu/kernel.h \
	ops/cpu/loops.h \
	ops/cpu/neon.c \
	ops/cpu/vector.h
