# libtopo_la_SOURCES += src/topo/file.c
