libengine_la_SOURCES += \
	coordinator/api/alloc.c \
	coordinator/api/collectives.c \
	coordinator/api/engine.c coordinator/api/engine.h \
	coordinator/api/generation.c \
	coordinator/api/gpu.c \
	coordinator/api/group_create.c \
	coordinator/api/plan.c \
	coordinator/api/query.c \
	coordinator/api/reconcile.c \
	coordinator/api/setup.c \
	coordinator/api/submit.c \
	coordinator/api/timeline.c \
	coordinator/api/wait.c

libengine_la_SOURCES += \
	coordinator/call/arguments.c coordinator/call/arguments.h \
	coordinator/call/call.c coordinator/call/call.h \
	coordinator/call/fast_path.c \
	coordinator/call/item.c coordinator/call/item.h \
	coordinator/call/mismatch.c coordinator/call/mismatch.h \
	coordinator/call/payload.c \
	coordinator/call/plan.c coordinator/call/plan.h \
	coordinator/call/registry.c coordinator/call/registry.h \
	coordinator/call/signature.c coordinator/call/signature.h

libengine_la_SOURCES += \
	coordinator/group/decision.c \
	coordinator/group/group.c coordinator/group/group.h \
	coordinator/group/group_list.c coordinator/group/group_list.h \
	coordinator/group/group_progress.c \
	coordinator/group/idle_groups.c coordinator/group/idle_groups.h \
	coordinator/group/immediate.c \
	coordinator/group/late_error.c

libengine_la_SOURCES += \
	coordinator/p2p/device_transfers.c coordinator/p2p/device_transfers.h \
	coordinator/p2p/frame.h \
	coordinator/p2p/p2p.c coordinator/p2p/p2p.h \
	coordinator/p2p/tag_match.c coordinator/p2p/tag_match.h

libengine_la_SOURCES += \
	coordinator/progress/poll.c coordinator/progress/poll.h \
	coordinator/progress/progress.c coordinator/progress/progress.h \
	coordinator/progress/wait_policy.c coordinator/progress/wait_policy.h

libengine_la_SOURCES += \
	coordinator/protocol/channel.h \
	coordinator/protocol/channel_shm.c \
	coordinator/protocol/channel_tree.c \
	coordinator/protocol/clock_sync.c coordinator/protocol/clock_sync.h \
	coordinator/protocol/decoder.c \
	coordinator/protocol/encoder.c \
	coordinator/protocol/negotiator.c coordinator/protocol/negotiator.h \
	coordinator/protocol/tally.c coordinator/protocol/tally.h \
	coordinator/protocol/tree.c coordinator/protocol/tree.h \
	coordinator/protocol/wire.h

libengine_la_SOURCES += \
	coordinator/request/context.h \
	coordinator/request/flight_json.c \
	coordinator/request/flight_recorder.c coordinator/request/flight_recorder.h \
	coordinator/request/history.h \
	coordinator/request/pool.c coordinator/request/pool.h \
	coordinator/request/queue.c coordinator/request/queue.h \
	coordinator/request/request.c coordinator/request/request.h \
	coordinator/request/trace_events.c coordinator/request/trace_events.h \
	coordinator/request/wake.c

libengine_la_SOURCES += \
	coordinator/run/early_launch.c coordinator/run/early_launch.h \
	coordinator/run/flows.c coordinator/run/flows.h \
	coordinator/run/fusion.c coordinator/run/fusion.h \
	coordinator/run/runner.c coordinator/run/runner.h \
	coordinator/run/size_exchange.c coordinator/run/size_exchange.h

libengine_la_SOURCES += \
	coordinator/watchdog/blocking.c coordinator/watchdog/blocking.h \
	coordinator/watchdog/detector.c coordinator/watchdog/detector.h \
	coordinator/watchdog/elastic.c coordinator/watchdog/elastic.h \
	coordinator/watchdog/inquiry.c coordinator/watchdog/inquiry.h \
	coordinator/watchdog/messages.h \
	coordinator/watchdog/report.c coordinator/watchdog/report.h \
	coordinator/watchdog/stalls.c coordinator/watchdog/stalls.h \
	coordinator/watchdog/status_query.c \
	coordinator/watchdog/watchdog.c coordinator/watchdog/watchdog.h
