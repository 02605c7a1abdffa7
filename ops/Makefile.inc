libengine_la_SOURCES += \
	ops/backend.h \
	ops/batch.h \
	ops/collective.c ops/collective.h \
	ops/cursor.c ops/cursor.h \
	ops/host_collective.c ops/host_collective.h \
	ops/p2p_backend.h \
	ops/shares.c ops/shares.h

libengine_la_SOURCES += \
	ops/adasum/host.c ops/adasum/host.h \
	ops/adasum/schedule.c ops/adasum/schedule.h

libengine_la_SOURCES += \
	ops/mpi/allgather.c \
	ops/mpi/allreduce.c \
	ops/mpi/backend.c \
	ops/mpi/broadcast.c \
	ops/mpi/chunk.c ops/mpi/chunk.h \
	ops/mpi/local_messages.c \
	ops/mpi/local_segment.c \
	ops/mpi/p2p.c \
	ops/mpi/pairwise.c \
	ops/mpi/quantized.c \
	ops/mpi/reduce.c \
	ops/mpi/reduce_tree.c ops/mpi/reduce_tree.h

libengine_la_SOURCES += \
	ops/shm/allreduce.c \
	ops/shm/backend.c \
	ops/shm/broadcast.c \
	ops/shm/exchange.c \
	ops/shm/offers.c ops/shm/offers.h \
	ops/shm/oneshot.c ops/shm/oneshot.h \
	ops/shm/p2p.c \
	ops/shm/pull.c \
	ops/shm/push.c \
	ops/shm/stages.c ops/shm/stages.h \
	ops/shm/zero_copy.c ops/shm/zero_copy.h ops/shm/zero_copy_state.h
