libtopo_la_SOURCES += src/topo/gpu.c src/topo/network.c src/topo/nic.c src/topo/place.c \
	src/topo/rails.c src/topo/routes.c src/topo/cores.c
