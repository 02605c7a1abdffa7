libengine_la_SOURCES += \
	timeline/control.c timeline/control.h \
	timeline/events.c timeline/events.h \
	timeline/file.c timeline/file.h \
	timeline/paths.c timeline/paths.h \
	timeline/record.c timeline/record.h \
	timeline/ring.c timeline/ring.h \
	timeline/state.h \
	timeline/timeline.c timeline/timeline.h \
	timeline/tracks.c timeline/tracks.h \
	timeline/writer.c
