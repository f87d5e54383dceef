libucc_la_SOURCES += src/health/board.c src/health/failure.c src/health/health.c \
	src/health/late.c src/health/history.c src/health/notice.c \
	src/health/watchdog.c
