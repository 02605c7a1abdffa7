# pip builds these, from the lists here: see python/backend/native.py.
process_sources = bindings/process.c bindings/process.h bindings/steps.c \
	bindings/steps.h
python_extension_sources = \
	bindings/python/extension/arguments.c \
	bindings/python/extension/arguments.h \
	bindings/python/extension/block.c \
	bindings/python/extension/call.c \
	bindings/python/extension/call.h \
	bindings/python/extension/dlpack.c \
	bindings/python/extension/engine.c \
	bindings/python/extension/exits.c \
	bindings/python/extension/extension.h \
	bindings/python/extension/handle.c \
	bindings/python/extension/module.c \
	bindings/python/extension/outcome.c \
	bindings/python/extension/tensors.c

EXTRA_DIST += pyproject.toml mypy.ini bindings/horovod bindings/python $(process_sources)

# What a build in place has left.
dist-hook:
	find $(distdir)/bindings $(distdir)/test \
	    \( -name '*.so' -o -name _lib -o -name __pycache__ \) \
	    -prune -exec rm -rf {} +
