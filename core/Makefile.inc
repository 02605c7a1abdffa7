libengine_la_SOURCES += \
	core/containers/buffer.c core/containers/buffer.h \
	core/containers/hash.h \
	core/containers/hash_table.c core/containers/hash_table.h \
	core/containers/slabs.c core/containers/slabs.h

libengine_la_SOURCES += \
	core/host/fabric.c core/host/fabric.h \
	core/host/interfaces.c core/host/interfaces.h \
	core/host/launcher.c core/host/launcher.h \
	core/host/rank_claim.c core/host/rank_claim.h

libengine_la_SOURCES += \
	core/mpi/bootstrap.c core/mpi/bootstrap.h \
	core/mpi/comms.c core/mpi/comms.h \
	core/mpi/deadline.c core/mpi/deadline.h \
	core/mpi/exit_barrier.c core/mpi/exit_barrier.h \
	core/mpi/exit_order.c core/mpi/exit_order.h \
	core/mpi/hosts.c core/mpi/hosts.h \
	core/mpi/mpi_env.c core/mpi/mpi_env.h \
	core/mpi/placement.c core/mpi/placement.h \
	core/mpi/rank_list.c core/mpi/rank_list.h \
	core/mpi/runtime.c core/mpi/runtime.h

libengine_la_SOURCES += \
	core/node/fd_passing.c core/node/fd_passing.h \
	core/node/gpu_affinity.c core/node/gpu_affinity.h \
	core/node/segment.c core/node/segment.h \
	core/node/topology.c core/node/topology.h

libengine_la_SOURCES += \
	core/os/os.h \
	core/os/os_linux.c \
	core/os/os_posix.c \
	core/os/thread.c core/os/thread.h \
	core/os/thread_states.c core/os/thread_states.h \
	core/os/timer_thread.c core/os/timer_thread.h

libengine_la_SOURCES += \
	core/util/clock.c core/util/clock.h \
	core/util/dtype.c core/util/dtype.h \
	core/util/json.c core/util/json.h \
	core/util/log.c core/util/log.h \
	core/util/settings.c core/util/settings.h \
	core/util/status.c core/util/status.h \
	core/util/text.c core/util/text.h \
	core/util/util.h
