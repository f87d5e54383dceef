if HAVE_NCCL
plugin_LTLIBRARIES += libtutti_tl_nccl.la
libtutti_tl_nccl_la_SOURCES = src/components/tl/nccl/calls.c src/components/tl/nccl/collective.c \
	src/components/tl/nccl/comm.c src/components/tl/nccl/local.c src/components/tl/nccl/nccl.c
libtutti_tl_nccl_la_CPPFLAGS = $(AM_CPPFLAGS) $(NCCL_CFLAGS)
libtutti_tl_nccl_la_LIBADD = libutils.la
libtutti_tl_nccl_la_LDFLAGS = $(PLUGIN_FLAGS)
endif
