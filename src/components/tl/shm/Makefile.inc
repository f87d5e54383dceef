plugin_LTLIBRARIES += libtutti_tl_shm.la
SHM_FILES = src/components/tl/shm/shm.c src/components/tl/shm/segment.c \
	src/components/tl/shm/receive.c src/components/tl/shm/send.c src/components/tl/shm/transfer.c \
	src/components/tl/shm/signal.c src/components/tl/shm/offers.c src/components/tl/shm/eager.c \
	src/components/tl/shm/streamed.c src/components/tl/shm/bypass.c src/components/tl/shm/advice.c \
	src/components/tl/shm/helped.c src/components/tl/shm/slots.c src/components/tl/shm/chain.c \
	src/components/tl/shm/halves.c src/components/tl/shm/prefetch.c
libtutti_tl_shm_la_SOURCES = $(SHM_FILES)
libtutti_tl_shm_la_LIBADD = libutils.la
libtutti_tl_shm_la_LDFLAGS = $(PLUGIN_FLAGS)
