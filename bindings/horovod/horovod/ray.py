from horovod._absent import refuse_import

refuse_import(__name__, "Ray")
