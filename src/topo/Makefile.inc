# libtopo_la_SOURCES += src/topo/file.c
libtopo_la_SOURCES += src/topo/gpu.c
libtopo_la_SOURCES += src/topo/place.c
libtopo_la_SOURCES += src/topo/nic.c
