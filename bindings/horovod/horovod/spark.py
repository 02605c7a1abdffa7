"""Importing this raises, since Rondel does not support Spark."""

from horovod._unsupported import refuse_import

refuse_import(__name__, "Spark")
