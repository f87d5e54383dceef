libucc_la_SOURCES += src/health/failure.c src/health/history.c src/health/notice.c \
	src/health/watchdog.c
