"""Importing this raises, since Rondel does not support MXNet."""

from horovod._unsupported import refuse_import

refuse_import(__name__, "MXNet")
