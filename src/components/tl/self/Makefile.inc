plugin_LTLIBRARIES += libtutti_tl_self.la
libtutti_tl_self_la_SOURCES = src/components/tl/self/self.c
libtutti_tl_self_la_LIBADD = libschedule.la libutils.la
libtutti_tl_self_la_LDFLAGS = $(PLUGIN_FLAGS)
