libengine_la_SOURCES += ops/cuda/device.h ops/cuda/ferry.h

cuda_kernel_sources = ops/cuda/kernels.cu ops/cuda/kernels.h \
	ops/cuda/move.cuh ops/cuda/reduce.cuh ops/cuda/word.cuh
EXTRA_DIST += $(cuda_kernel_sources) ops/cuda/embed.sh

if HAVE_CUDA
AM_CPPFLAGS += $(CUDA_CFLAGS)
libengine_la_SOURCES += \
	ops/cuda/backend.c ops/cuda/state.h \
	ops/cuda/buffers.c ops/cuda/buffers.h \
	ops/cuda/bulletin.c ops/cuda/bulletin.h \
	ops/cuda/choice.c ops/cuda/device.c \
	ops/cuda/driver.c ops/cuda/driver.h ops/cuda/symbols.h \
	ops/cuda/election.c ops/cuda/election.h \
	ops/cuda/ferry.c \
	ops/cuda/gpu.c ops/cuda/gpu.h \
	ops/cuda/haul.c ops/cuda/haul.h \
	ops/cuda/ipc.c ops/cuda/nccl.c ops/cuda/staged.c ops/cuda/path.h \
	ops/cuda/nccl_library.c ops/cuda/nccl_library.h \
	ops/cuda/pinned.c ops/cuda/pinned.h \
	ops/cuda/pipeline.c ops/cuda/pipeline.h \
	ops/cuda/porter.c ops/cuda/porter.h \
	ops/cuda/queue.c ops/cuda/queue.h \
	ops/cuda/round.c ops/cuda/round.h \
	ops/cuda/self_test.c ops/cuda/self_test.h \
	ops/cuda/stopwatch.c ops/cuda/stopwatch.h
nodist_libengine_la_SOURCES += ops/cuda/image.c
CLEANFILES += ops/cuda/image.c ops/cuda/kernels.fatbin

nvcc_verbose = $(nvcc_verbose_@AM_V@)
nvcc_verbose_ = $(nvcc_verbose_@AM_DEFAULT_V@)
nvcc_verbose_0 = @echo "  NVCC    " $@;

# The numerics depend on these. They come last, so NVCCFLAGS cannot undo them.
cuda_exact_flags = --fmad=false --ftz=false --prec-div=true

ops/cuda/kernels.fatbin: $(cuda_kernel_sources) core/rondel.h
	@$(MKDIR_P) ops/cuda
	$(nvcc_verbose)$(NVCC) $(NVCCFLAGS) $(CUDA_FATBIN_FLAGS) -I$(srcdir) \
	    -o $@ $(srcdir)/ops/cuda/kernels.cu $(cuda_exact_flags)

ops/cuda/image.c: ops/cuda/kernels.fatbin ops/cuda/embed.sh
	$(AM_V_GEN)$(SHELL) $(srcdir)/ops/cuda/embed.sh ops/cuda/kernels.fatbin \
	    >$@.tmp && mv $@.tmp $@
else
libengine_la_SOURCES += ops/cuda/no_cuda.c
endif
