libengine_la_SOURCES += \
	core/containers/buffer.c core/containers/buffer.h \
	core/containers/free_list.c core/containers/free_list.h \
	core/containers/hash.h \
	core/containers/hash_table.c core/containers/hash_table.h \
	core/containers/keyed_queue.c core/containers/keyed_queue.h \
	core/containers/slabs.c core/containers/slabs.h

libengine_la_SOURCES += \
	core/host/host.c core/host/host.h \
	core/host/interfaces.c core/host/interfaces.h \
	core/host/routes.c core/host/routes.h

libengine_la_SOURCES += \
	core/launch/address.c core/launch/address.h \
	core/launch/claim.c core/launch/claim.h \
	core/launch/deadline.c core/launch/deadline.h \
	core/launch/launcher.c core/launch/launcher.h \
	core/launch/tf_config.c core/launch/tf_config.h

libengine_la_SOURCES += \
	core/transport/comm.c core/transport/comm.h \
	core/transport/transport.h

libengine_la_SOURCES += \
	core/rendezvous/admission.c \
	core/rendezvous/client.c \
	core/rendezvous/connection.c core/rendezvous/connection.h \
	core/rendezvous/endpoint.c core/rendezvous/endpoint.h \
	core/rendezvous/rendezvous.c core/rendezvous/rendezvous.h \
	core/rendezvous/secret.c core/rendezvous/secret.h \
	core/rendezvous/server.c \
	core/rendezvous/session.h \
	core/rendezvous/wire.c core/rendezvous/wire.h

libengine_la_SOURCES += \
	core/elastic/agent.c core/elastic/agent.h \
	core/elastic/membership.c core/elastic/membership.h \
	core/elastic/orders.c core/elastic/orders.h

libengine_la_SOURCES += \
	core/exit/exit.c core/exit/exit.h \
	core/exit/exit_order.c core/exit/exit_order.h

# pip builds the loader and plug-ins in place of the sources that link MPI.
mpi_plugin_sources = core/mpi/abi.c
mpi_linked_sources = core/mpi/linked.c $(mpi_plugin_sources)
mpi_loader_sources = core/mpi/loader.c core/mpi/search.c core/mpi/search.h
EXTRA_DIST += $(mpi_loader_sources)

libengine_la_SOURCES += \
	$(mpi_linked_sources) \
	core/mpi/abi.h \
	core/mpi/connect.c core/mpi/connect.h \
	core/mpi/exit_barrier.c core/mpi/exit_barrier.h \
	core/mpi/library.h \
	core/mpi/mpi_env.c core/mpi/mpi_env.h \
	core/mpi/runtime.c core/mpi/runtime.h \
	core/mpi/yields.c core/mpi/yields.h

libengine_la_SOURCES += \
	core/ucx/api.h \
	core/ucx/connect.c core/ucx/ucx.h \
	core/ucx/descriptors.c core/ucx/descriptors.h \
	core/ucx/library.c core/ucx/library.h \
	core/ucx/messages.c core/ucx/messages.h \
	core/ucx/worker.c core/ucx/worker.h

libengine_la_SOURCES += \
	core/net/bootstrap.c core/net/bootstrap.h \
	core/net/connect.c core/net/connect.h \
	core/net/job.c core/net/job.h \
	core/net/placement.c core/net/placement.h \
	core/net/send_queue.c core/net/send_queue.h

libengine_la_SOURCES += \
	core/node/fd_passing.c \
	core/node/gpu_affinity.c core/node/gpu_affinity.h \
	core/node/heap.c core/node/heap.h \
	core/node/heap_file.c core/node/heap_file.h \
	core/node/segment.c core/node/segment.h \
	core/node/topology.c core/node/topology.h

libengine_la_SOURCES += \
	core/os/cpu_quota.c core/os/cpu_quota.h \
	core/os/os.h \
	core/os/os_linux.c \
	core/os/os_posix.c \
	core/os/symbols.c core/os/symbols.h \
	core/os/thread.c core/os/thread.h \
	core/os/thread_states.c core/os/thread_states.h

libengine_la_SOURCES += \
	core/util/clock.c core/util/clock.h \
	core/util/dtype.c core/util/dtype.h \
	core/util/json.c core/util/json.h \
	core/util/log.c core/util/log.h \
	core/util/overrides.c core/util/overrides.h \
	core/util/settings.c core/util/settings.h \
	core/util/status.c core/util/status.h \
	core/util/text.c core/util/text.h \
	core/util/util.h
