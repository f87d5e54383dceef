# Each network plug-in links its own copy.
noinst_LTLIBRARIES += libnet.la
libnet_la_SOURCES = src/net/context.c src/net/devices.c src/net/format.c src/net/gpu_policy.c \
	src/net/keepalive.c src/net/op.c src/net/ports.c src/net/sockets.c \
	src/net/bulk.c src/net/settings.c src/net/transfer.c src/net/send.c src/net/receive.c \
	src/net/liveness.c src/net/departed.c src/net/gpu_copy.c
NET_LIBS = libnet.la libtopo.la libutils.la
