libengine_la_SOURCES += ops/cuda/device.h ops/cuda/no_cuda.c
