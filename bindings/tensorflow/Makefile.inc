# The wheel's build makes rondel/tensorflow/_ops.so of these.
tensorflow_op_sources = \
	bindings/tensorflow/api.c bindings/tensorflow/api.h \
	bindings/tensorflow/assertion.c bindings/tensorflow/assertion.h \
	bindings/tensorflow/call.c bindings/tensorflow/call.h \
	bindings/tensorflow/context.c bindings/tensorflow/context.h \
	bindings/tensorflow/done.c bindings/tensorflow/done.h \
	bindings/tensorflow/gpu.c bindings/tensorflow/gpu.h \
	bindings/tensorflow/job.c bindings/tensorflow/job.h \
	bindings/tensorflow/kernel.c bindings/tensorflow/kernel.h \
	bindings/tensorflow/libstdcxx.h \
	bindings/tensorflow/ops.c \
	bindings/tensorflow/query.c \
	bindings/tensorflow/step.c \
	bindings/tensorflow/xla.c bindings/tensorflow/xla.h \
	bindings/tensorflow/xla_ffi.c \
	bindings/tensorflow/xla_legacy.c
EXTRA_DIST += $(tensorflow_op_sources)
