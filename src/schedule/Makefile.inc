noinst_LTLIBRARIES += libschedule.la
libschedule_la_SOURCES = src/schedule/bruckv.c src/schedule/cut.c src/schedule/executor.c \
	src/schedule/lane.c src/schedule/mover.c src/schedule/pipeline.c
