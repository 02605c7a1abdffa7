libengine_la_SOURCES += \
	core/clock.c core/clock.h \
	core/dtype.c \
	core/log.c core/log.h \
	core/status.c core/status.h \
	core/thread.c core/thread.h \
	core/util.h
