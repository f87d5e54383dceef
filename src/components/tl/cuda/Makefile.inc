# if HAVE_X
# plugin_LTLIBRARIES += libtutti_tl_cuda.la
# libtutti_tl_cuda_la_SOURCES = src/components/tl/cuda/file.c
# libtutti_tl_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(X_CFLAGS)
# libtutti_tl_cuda_la_LIBADD = libutils.la $(X_LIBS)
# libtutti_tl_cuda_la_LDFLAGS = $(PLUGIN_FLAGS)
# endif
