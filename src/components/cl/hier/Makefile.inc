# if HAVE_X
# plugin_LTLIBRARIES += libtutti_cl_hier.la
# libtutti_cl_hier_la_SOURCES = src/components/cl/hier/file.c
# libtutti_cl_hier_la_CPPFLAGS = $(AM_CPPFLAGS) $(X_CFLAGS)
# libtutti_cl_hier_la_LIBADD = libutils.la $(X_LIBS)
# libtutti_cl_hier_la_LDFLAGS = $(PLUGIN_FLAGS)
# endif
