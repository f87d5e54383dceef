plugin_LTLIBRARIES += libtutti_tl_tcp.la
libtutti_tl_tcp_la_SOURCES = src/components/tl/tcp/connect.c src/components/tl/tcp/liveness.c \
	src/components/tl/tcp/socket.c src/components/tl/tcp/tcp.c src/components/tl/tcp/transfer.c
libtutti_tl_tcp_la_LIBADD = $(NET_LIBS)
libtutti_tl_tcp_la_LDFLAGS = $(PLUGIN_FLAGS)
