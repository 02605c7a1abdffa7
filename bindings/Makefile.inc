# pip builds these, from the lists here: see python/wheel_build/native.py.
process_sources = \
	bindings/common/calls.h \
	bindings/common/process.c bindings/common/process.h \
	bindings/common/steps.c bindings/common/steps.h

python_extension_sources = \
	bindings/python/extension/arguments.c \
	bindings/python/extension/block.c \
	bindings/python/extension/call.c bindings/python/extension/call.h \
	bindings/python/extension/completion.c \
	bindings/python/extension/dlpack.c \
	bindings/python/extension/engine.c \
	bindings/python/extension/exits.c \
	bindings/python/extension/extension.c \
	bindings/python/extension/extension.h \
	bindings/python/extension/gradients/bucket.c \
	bindings/python/extension/gradients/gradients.h \
	bindings/python/extension/gradients/hooks.c \
	bindings/python/extension/gradients/lease.c \
	bindings/python/extension/gradients/limited_api.h \
	bindings/python/extension/gradients/scan.c \
	bindings/python/extension/gradients/slot.c \
	bindings/python/extension/gradients/tensor.c \
	bindings/python/extension/handle.c \
	bindings/python/extension/module.c \
	bindings/python/extension/plan.c \
	bindings/python/extension/reconcile.c \
	bindings/python/extension/start.c \
	bindings/python/extension/streams.c \
	bindings/python/extension/tensors.c \
	bindings/python/extension/window.c

tensorflow_op_sources = \
	bindings/xla/call.c bindings/xla/call.h \
	bindings/xla/custom_call.c bindings/xla/custom_call.h \
	bindings/xla/ffi.c \
	bindings/xla/gpu.c bindings/xla/gpu.h \
	bindings/xla/plans.c bindings/xla/plans.h \
	bindings/xla/status.c bindings/xla/status.h \
	bindings/tensorflow/api.c bindings/tensorflow/api.h \
	bindings/tensorflow/completion.c bindings/tensorflow/completion.h \
	bindings/tensorflow/context.c bindings/tensorflow/context.h \
	bindings/tensorflow/done.c bindings/tensorflow/done.h \
	bindings/tensorflow/invocation.c bindings/tensorflow/invocation.h \
	bindings/tensorflow/kernel.c bindings/tensorflow/kernel.h \
	bindings/tensorflow/libstdcxx.h \
	bindings/tensorflow/ops.c \
	bindings/tensorflow/stream.c bindings/tensorflow/stream.h \
	bindings/tensorflow/xla_legacy.c

EXTRA_DIST += pyproject.toml mypy.ini bindings/horovod bindings/python \
	$(process_sources) $(tensorflow_op_sources)

# What a build in place has left.
dist-hook:
	find $(distdir)/bindings $(distdir)/test \
	    \( -name '*.so' -o -name _lib -o -name __pycache__ \) \
	    -prune -exec rm -rf {} +
