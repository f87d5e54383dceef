libucc_la_SOURCES += src/report/describe.c src/report/dump.c src/report/explain.c src/report/stats.c \
	src/report/trace.c
