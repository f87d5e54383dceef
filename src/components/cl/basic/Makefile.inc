plugin_LTLIBRARIES += libtutti_cl_basic.la
libtutti_cl_basic_la_SOURCES = src/components/cl/basic/basic.c src/components/cl/basic/config.c \
	src/components/cl/basic/defaults.c
libtutti_cl_basic_la_LIBADD = libschedule.la libalgorithms.la libutils.la
libtutti_cl_basic_la_LDFLAGS = $(PLUGIN_FLAGS)
