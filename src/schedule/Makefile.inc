# noinst_LTLIBRARIES += libschedule.la
# libschedule_la_SOURCES = src/schedule/file.c
