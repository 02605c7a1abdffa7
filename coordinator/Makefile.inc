libengine_la_SOURCES += \
	coordinator/arguments.c coordinator/arguments.h \
	coordinator/blocking.c coordinator/blocking.h \
	coordinator/board.c \
	coordinator/buffer.c coordinator/buffer.h \
	coordinator/call.c coordinator/call.h \
	coordinator/census.c coordinator/census.h \
	coordinator/channel.h \
	coordinator/collectives.c \
	coordinator/counters.c coordinator/counters.h \
	coordinator/courier.c coordinator/courier.h \
	coordinator/decision.c \
	coordinator/decoder.c \
	coordinator/driver.c coordinator/driver.h \
	coordinator/dump.c coordinator/dump.h \
	coordinator/encoder.c \
	coordinator/engine.c coordinator/engine.h \
	coordinator/explain.c coordinator/explain.h \
	coordinator/findings.c coordinator/findings.h \
	coordinator/founding.c \
	coordinator/group.c coordinator/group.h \
	coordinator/history.h \
	coordinator/invoke.c coordinator/invoke.h \
	coordinator/item.c coordinator/item.h \
	coordinator/layout.c coordinator/layout.h \
	coordinator/logbook.c coordinator/logbook.h \
	coordinator/mailbox.h \
	coordinator/matching.c coordinator/matching.h \
	coordinator/members.c \
	coordinator/negotiator.c coordinator/negotiator.h \
	coordinator/overlap.c coordinator/overlap.h \
	coordinator/planner.c coordinator/planner.h \
	coordinator/pool.c coordinator/pool.h \
	coordinator/progress.c coordinator/progress.h \
	coordinator/registry.c coordinator/registry.h \
	coordinator/relay.c \
	coordinator/repeat.c coordinator/repeat.h \
	coordinator/request.c coordinator/request.h \
	coordinator/roster.c coordinator/roster.h \
	coordinator/runner.c coordinator/runner.h \
	coordinator/setup.c \
	coordinator/signals.h \
	coordinator/signature.c coordinator/signature.h \
	coordinator/slabs.c coordinator/slabs.h \
	coordinator/stamp.c coordinator/stamp.h \
	coordinator/step.c \
	coordinator/stream.h \
	coordinator/submission.c \
	coordinator/table.c coordinator/table.h \
	coordinator/tally.c coordinator/tally.h \
	coordinator/telegraph.c coordinator/telegraph.h \
	coordinator/token.h \
	coordinator/tracing.c coordinator/tracing.h \
	coordinator/tree.c coordinator/tree.h \
	coordinator/waits.c coordinator/waits.h \
	coordinator/watch.c coordinator/watch.h \
	coordinator/watchdog.c coordinator/watchdog.h
