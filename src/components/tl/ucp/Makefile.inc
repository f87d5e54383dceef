# if HAVE_X
# plugin_LTLIBRARIES += libtutti_tl_ucp.la
# libtutti_tl_ucp_la_SOURCES = src/components/tl/ucp/file.c
# libtutti_tl_ucp_la_CPPFLAGS = $(AM_CPPFLAGS) $(X_CFLAGS)
# libtutti_tl_ucp_la_LIBADD = libutils.la $(X_LIBS)
# libtutti_tl_ucp_la_LDFLAGS = $(PLUGIN_FLAGS)
# endif
