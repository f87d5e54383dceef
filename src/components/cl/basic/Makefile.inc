# if HAVE_X
# plugin_LTLIBRARIES += libtutti_cl_basic.la
# libtutti_cl_basic_la_SOURCES = src/components/cl/basic/file.c
# libtutti_cl_basic_la_CPPFLAGS = $(AM_CPPFLAGS) $(X_CFLAGS)
# libtutti_cl_basic_la_LIBADD = libutils.la $(X_LIBS)
# libtutti_cl_basic_la_LDFLAGS = $(PLUGIN_FLAGS)
# endif
