plugin_LTLIBRARIES += libtutti_cl_basic.la
libtutti_cl_basic_la_SOURCES = src/components/cl/basic/basic.c
libtutti_cl_basic_la_LIBADD = libutils.la
libtutti_cl_basic_la_LDFLAGS = $(PLUGIN_FLAGS)
