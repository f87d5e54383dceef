# if HAVE_X
# plugin_LTLIBRARIES += libtutti_mc_cpu.la
# libtutti_mc_cpu_la_SOURCES = src/components/mc/cpu/file.c
# libtutti_mc_cpu_la_CPPFLAGS = $(AM_CPPFLAGS) $(X_CFLAGS)
# libtutti_mc_cpu_la_LIBADD = libutils.la $(X_LIBS)
# libtutti_mc_cpu_la_LDFLAGS = $(PLUGIN_FLAGS)
# endif
