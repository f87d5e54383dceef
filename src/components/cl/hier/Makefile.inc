plugin_LTLIBRARIES += libtutti_cl_hier.la
libtutti_cl_hier_la_SOURCES = src/components/cl/hier/blocks.c src/components/cl/hier/hier.c \
	src/components/cl/hier/hierarchy.c src/components/cl/hier/stages.c \
	src/components/cl/hier/vectors.c
libtutti_cl_hier_la_LIBADD = libschedule.la libutils.la
libtutti_cl_hier_la_LDFLAGS = $(PLUGIN_FLAGS)
