libengine_la_SOURCES += \
	ops/backend.h ops/batch.h \
	ops/collective.c ops/collective.h \
	ops/conduit.h \
	ops/cursor.c ops/cursor.h \
	ops/mpi/allgather.c ops/mpi/allreduce.c \
	ops/mpi/binomial.h ops/mpi/broadcast.c ops/mpi/conduit.c \
	ops/mpi/lane.c ops/mpi/lane.h \
	ops/mpi/local_messages.c ops/mpi/local_segment.c \
	ops/mpi/pairwise.c ops/mpi/reduce.c ops/mpi/road.c \
	ops/mpi/summation.c ops/mpi/summation.h \
	ops/shm/allreduce.c ops/shm/broadcast.c ops/shm/conduit.c \
	ops/shm/exchange.c ops/shm/express.c ops/shm/express.h \
	ops/shm/shm.c ops/shm/shm.h
