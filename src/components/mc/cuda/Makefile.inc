if HAVE_CUDA
plugin_LTLIBRARIES += libtutti_mc_cuda.la
libtutti_mc_cuda_la_SOURCES = src/components/mc/cuda/cuda.c src/components/mc/cuda/exports.c \
	src/components/mc/cuda/fence.c src/components/mc/cuda/imports.c \
	src/components/mc/cuda/gpu.c src/components/mc/cuda/housekeeper.c \
	src/components/mc/cuda/launch.c src/components/mc/cuda/mappings.c \
	src/components/mc/cuda/pool.c src/components/mc/cuda/release.c \
	src/components/mc/cuda/server.c src/components/mc/cuda/submit.c
libtutti_mc_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
libtutti_mc_cuda_la_LIBADD = libutils.la $(CUDA_DRIVER_LIBS)
libtutti_mc_cuda_la_LDFLAGS = $(PLUGIN_FLAGS)

# gpu.c embeds the kernels and loads them through the driver, so no CUDA runtime is linked.
CUDA_KERNELS = src/components/mc/cuda/kernels.fatbin
CLEANFILES += $(CUDA_KERNELS)
$(libtutti_mc_cuda_la_OBJECTS): $(CUDA_KERNELS)
$(CUDA_KERNELS): src/components/mc/cuda/kernels.cu src/components/mc/cuda/launch.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(NVCC) -fatbin -std=c++17 --fmad=false \
	    -I$(top_srcdir)/src $(NVCC_ARCH) $(NVCCFLAGS) -o $@ $<
endif
