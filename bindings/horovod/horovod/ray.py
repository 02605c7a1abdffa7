"""Importing this raises, since Rondel has no RayExecutor. docs/launchers.md says what to use."""

from horovod._unsupported import refuse_import

refuse_import(__name__, "RayExecutor. Use Ray Train, or actors that call rondel.init()")
