# if HAVE_X
# plugin_LTLIBRARIES += libtutti_tl_ofi.la
# libtutti_tl_ofi_la_SOURCES = src/components/tl/ofi/file.c
# libtutti_tl_ofi_la_CPPFLAGS = $(AM_CPPFLAGS) $(X_CFLAGS)
# libtutti_tl_ofi_la_LIBADD = libutils.la $(X_LIBS)
# libtutti_tl_ofi_la_LDFLAGS = $(PLUGIN_FLAGS)
# endif
