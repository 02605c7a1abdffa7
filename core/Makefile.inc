libengine_la_SOURCES += \
	core/claim.c core/claim.h \
	core/clock.c core/clock.h \
	core/dtype.c core/dtype.h \
	core/exit_order.c core/exit_order.h \
	core/fabric.c core/fabric.h \
	core/guard.c core/guard.h \
	core/handoff.c core/handoff.h \
	core/hash.h \
	core/hints.c core/hints.h \
	core/hosts.c core/hosts.h \
	core/interfaces.c core/interfaces.h \
	core/job.c core/job.h \
	core/launcher.c core/launcher.h \
	core/lobby.c core/lobby.h \
	core/locality.c core/locality.h \
	core/log.c core/log.h \
	core/meeting.c core/meeting.h \
	core/node.c core/node.h \
	core/os.h core/os_linux.c core/os_posix.c \
	core/placement.c core/placement.h \
	core/rank_list.c core/rank_list.h \
	core/runtime.c core/runtime.h \
	core/settings.c core/settings.h \
	core/status.c core/status.h \
	core/text.c core/text.h \
	core/thread.c core/thread.h \
	core/threads.c core/threads.h \
	core/ticker.c core/ticker.h \
	core/topology.c core/topology.h \
	core/util.h
