if HAVE_OFI
plugin_LTLIBRARIES += libtutti_tl_ofi.la
libtutti_tl_ofi_la_SOURCES = src/components/tl/ofi/tl_ofi.c src/components/tl/ofi/provider.c \
	src/components/tl/ofi/bulk.c src/components/tl/ofi/endpoint.c
libtutti_tl_ofi_la_CPPFLAGS = $(AM_CPPFLAGS) $(OFI_CFLAGS)
libtutti_tl_ofi_la_LIBADD = $(NET_LIBS) $(OFI_LIBS)
libtutti_tl_ofi_la_LDFLAGS = $(PLUGIN_FLAGS)
endif
