"""Importing this raises, since Rondel does not have Horovod's data service."""

from horovod._unsupported import refuse_import

refuse_import(__name__, "the data service. Use tf.data.experimental.service directly")
