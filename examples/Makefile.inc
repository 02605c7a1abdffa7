noinst_PROGRAMS += examples/allreduce
examples_allreduce_SOURCES = examples/allreduce.c
examples_allreduce_CPPFLAGS = $(user_cppflags)
examples_allreduce_LDADD = librondel.la

noinst_PROGRAMS += examples/elastic
examples_elastic_SOURCES = examples/elastic.c
examples_elastic_CPPFLAGS = $(user_cppflags)
examples_elastic_LDADD = librondel.la

noinst_PROGRAMS += examples/own_launcher
examples_own_launcher_SOURCES = examples/own_launcher.c
examples_own_launcher_CPPFLAGS = $(user_cppflags)
examples_own_launcher_LDADD = librondel.la

EXTRA_DIST += examples/jobs
EXTRA_DIST += examples/fashion_mnist.py examples/keras_elastic.py \
	examples/keras_fit.py examples/tensorflow_loop.py \
	examples/torch_elastic.py examples/torch_loop.py
EXTRA_DIST += examples/torch_ddp.py examples/question_answering.py \
	examples/squad_sample.json

if HAVE_ZLIB
noinst_PROGRAMS += examples/train/train
examples_train_train_SOURCES = \
	examples/train/dataset.c examples/train/dataset.h \
	examples/train/network.c examples/train/network.h \
	examples/train/options.c examples/train/options.h \
	examples/train/train.c \
	examples/train/util.h
examples_train_train_CPPFLAGS = $(user_cppflags) $(ZLIB_CFLAGS)
examples_train_train_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
examples_train_train_LDADD = librondel.la $(ZLIB_LIBS)
endif
