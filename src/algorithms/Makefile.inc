# noinst_LTLIBRARIES += libalgorithms.la
# libalgorithms_la_SOURCES = src/algorithms/file.c
