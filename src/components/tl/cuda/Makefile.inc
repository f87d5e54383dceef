if HAVE_CUDA
plugin_LTLIBRARIES += libtutti_tl_cuda.la
libtutti_tl_cuda_la_SOURCES = src/components/tl/cuda/control.c src/components/tl/cuda/collective.c \
	src/components/tl/cuda/cuda.c src/components/tl/cuda/graph.c src/components/tl/cuda/plan.c \
	src/components/tl/cuda/connect.c src/components/tl/cuda/run.c
libtutti_tl_cuda_la_LIBADD = libutils.la
libtutti_tl_cuda_la_LDFLAGS = $(PLUGIN_FLAGS)
endif
