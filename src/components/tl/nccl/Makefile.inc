# if HAVE_X
# plugin_LTLIBRARIES += libtutti_tl_nccl.la
# libtutti_tl_nccl_la_SOURCES = src/components/tl/nccl/file.c
# libtutti_tl_nccl_la_CPPFLAGS = $(AM_CPPFLAGS) $(X_CFLAGS)
# libtutti_tl_nccl_la_LIBADD = libutils.la $(X_LIBS)
# libtutti_tl_nccl_la_LDFLAGS = $(PLUGIN_FLAGS)
# endif
