libengine_la_SOURCES += ops/cuda/device.h ops/cuda/p2p_staging.h \
	ops/cuda/nccl/launch_order.h ops/cuda/p2p_pair.h ops/cuda/round/params.h

# kernels.ptx is made from the other sources by ./dev ptx, and not by make.
cuda_ptx = $(srcdir)/ops/cuda/kernels/kernels.ptx
EXTRA_DIST += ops/cuda/kernels/kernels.cu ops/cuda/kernels/kernels.h \
	ops/cuda/kernels/adasum.cuh ops/cuda/kernels/move.cuh ops/cuda/kernels/norm.cuh \
	ops/cuda/kernels/int8.cuh ops/cuda/kernels/reduce.cuh \
	ops/cuda/kernels/word.cuh ops/cuda/kernels/kernels.ptx \
	ops/cuda/kernels/embed.sh ops/cuda/kernels/make_ptx.sh

if HAVE_CUDA
# Only tests include cuda.h. The engine has its own declarations.
AM_CPPFLAGS += $(CUDA_CFLAGS)
ops/cuda/%.lo: AM_CPPFLAGS += -DRONDEL_WITHOUT_CUDA_H
libengine_la_SOURCES += \
	ops/cuda/backend.c \
	ops/cuda/device.c \
	ops/cuda/early_launch.c \
	ops/cuda/p2p_pair.c \
	ops/cuda/p2p_staging.c \
	ops/cuda/pipeline.c \
	ops/cuda/scratch.c \
	ops/cuda/select.h ops/cuda/select_gpu.c ops/cuda/select_path.c \
	ops/cuda/driver/cuda_api.h \
	ops/cuda/driver/driver.c ops/cuda/driver/driver.h \
	ops/cuda/driver/event_timer.c ops/cuda/driver/event_timer.h \
	ops/cuda/driver/gpu.c ops/cuda/driver/gpu.h \
	ops/cuda/driver/launch.c ops/cuda/driver/launch.h \
	ops/cuda/driver/nccl_library.c ops/cuda/driver/nccl_library.h \
	ops/cuda/driver/worker.c ops/cuda/driver/worker.h \
	ops/cuda/nccl/communicator.c ops/cuda/nccl/communicator.h \
	ops/cuda/nccl/connections.c ops/cuda/nccl/connections.h \
	ops/cuda/nccl/launch.c ops/cuda/nccl/launch.h \
	ops/cuda/nccl/launch_order.c \
	ops/cuda/nccl/requirements.c ops/cuda/nccl/requirements.h \
	ops/cuda/nccl/window.c ops/cuda/nccl/window.h \
	ops/cuda/paths/adasum.c ops/cuda/paths/adasum.h \
	ops/cuda/paths/ipc.c ops/cuda/paths/staged.c \
	ops/cuda/paths/nccl.c ops/cuda/paths/nccl.h \
	ops/cuda/paths/nccl_rounds.c ops/cuda/paths/nccl_whole.c \
	ops/cuda/paths/nccl_windows.c \
	ops/cuda/paths/paths.h ops/cuda/paths/self_test.c \
	ops/cuda/paths/quantized.c ops/cuda/paths/quantized.h \
	ops/cuda/round/buffers.c ops/cuda/round/buffers.h \
	ops/cuda/round/path.h ops/cuda/round/state.h \
	ops/cuda/round/peer_flags.c ops/cuda/round/peer_flags.h \
	ops/cuda/round/round.c ops/cuda/round/round.h
nodist_libengine_la_SOURCES += ops/cuda/image.c
CLEANFILES += ops/cuda/image.c ops/cuda/kernels.fatbin

if HAVE_NVCC
cuda_fatbin = ops/cuda/kernels.fatbin

nvcc_verbose = $(nvcc_verbose_@AM_V@)
nvcc_verbose_ = $(nvcc_verbose_@AM_DEFAULT_V@)
nvcc_verbose_0 = @echo "  NVCC    " $@;

$(cuda_fatbin): $(cuda_ptx)
	@$(MKDIR_P) ops/cuda
	$(nvcc_verbose)$(NVCC) $(NVCCFLAGS) $(CUDA_FATBIN_FLAGS) -o $@ $(cuda_ptx)
endif

ops/cuda/image.c: ops/cuda/kernels/embed.sh $(cuda_ptx) $(cuda_fatbin)
	@$(MKDIR_P) ops/cuda
	$(AM_V_GEN)$(SHELL) $(srcdir)/ops/cuda/kernels/embed.sh $(cuda_ptx) \
	    $(cuda_fatbin) >$@.tmp && mv $@.tmp $@
else
libengine_la_SOURCES += ops/cuda/no_cuda.c
endif
