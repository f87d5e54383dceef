# Not a component: what the network transports share. Each plug-in links its own copy.
noinst_LTLIBRARIES += libnet.la
libnet_la_SOURCES = src/components/tl/net/context.c
libnet_la_SOURCES += src/components/tl/net/devices.c
libnet_la_SOURCES += src/components/tl/net/format.c
libnet_la_SOURCES += src/components/tl/net/gpu_policy.c
libnet_la_SOURCES += src/components/tl/net/lifeline.c
libnet_la_SOURCES += src/components/tl/net/op.c
libnet_la_SOURCES += src/components/tl/net/settings.c
libnet_la_SOURCES += src/components/tl/net/transfer.c
NET_LIBS = libnet.la libtopo.la libutils.la
