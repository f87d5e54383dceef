libucc_la_SOURCES += src/wrappers/average.c src/wrappers/bounce.c src/wrappers/generic_pack.c \
	src/wrappers/loose_counts.c src/wrappers/mem_map.c src/wrappers/multi.c \
	src/wrappers/neighbors.c src/wrappers/one_sided.c src/wrappers/prepare.c src/wrappers/wrapper.c
libucc_la_SOURCES += src/wrappers/fold.c src/wrappers/reproducible.c
