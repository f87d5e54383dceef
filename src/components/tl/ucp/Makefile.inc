if HAVE_UCX
plugin_LTLIBRARIES += libtutti_tl_ucp.la
libtutti_tl_ucp_la_SOURCES = src/components/tl/ucp/tl_ucp.c src/components/tl/ucp/setup.c \
	src/components/tl/ucp/bulk.c
libtutti_tl_ucp_la_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CFLAGS)
libtutti_tl_ucp_la_LIBADD = $(NET_LIBS) $(UCX_LIBS)
libtutti_tl_ucp_la_LDFLAGS = $(PLUGIN_FLAGS)
endif
