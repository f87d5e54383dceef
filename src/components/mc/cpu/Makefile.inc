plugin_LTLIBRARIES += libtutti_mc_cpu.la
libtutti_mc_cpu_la_SOURCES = src/components/mc/cpu/cpu.c src/components/mc/cpu/kernels.c \
	src/components/mc/cpu/vectors_avx2.c src/components/mc/cpu/vectors_avx512.c \
	src/components/mc/cpu/vectors_neon.c src/components/mc/cpu/vectors_portable.c
libtutti_mc_cpu_la_LIBADD = libutils.la
libtutti_mc_cpu_la_LDFLAGS = $(PLUGIN_FLAGS)
