"""Importing this raises, since these base classes serve Horovod's estimators for Spark."""

from horovod._unsupported import refuse_import

refuse_import(__name__, "the data loaders of its estimators for Spark")
