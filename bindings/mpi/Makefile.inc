# Each family has a loader in lib/, which users preload, and an interposer in lib/tutti/. Neither
# links an MPI: the interposer's PMPI_ symbols are those of the MPI that the program has loaded.

MPI_LOADER_FILES = \
	bindings/mpi/loader/callers.c \
	bindings/mpi/loader/exports.c \
	bindings/mpi/loader/routes.c
MPI_INTERPOSER_FILES = \
	bindings/mpi/interposer/channel.c \
	bindings/mpi/interposer/collectives.c \
	bindings/mpi/interposer/communicator.c \
	bindings/mpi/interposer/completion.c \
	bindings/mpi/interposer/fold.c \
	bindings/mpi/interposer/fortran.c \
	bindings/mpi/interposer/layout.c \
	bindings/mpi/interposer/library.c \
	bindings/mpi/interposer/lifecycle.c \
	bindings/mpi/interposer/operation.c \
	bindings/mpi/interposer/plan_movement.c \
	bindings/mpi/interposer/plan_neighbors.c \
	bindings/mpi/interposer/plan_reduction.c \
	bindings/mpi/interposer/point_to_point.c \
	bindings/mpi/interposer/predefined.c \
	bindings/mpi/interposer/progress.c \
	bindings/mpi/interposer/request.c \
	bindings/mpi/interposer/retained.c \
	bindings/mpi/interposer/serve.c \
	bindings/mpi/interposer/shortcut.c \
	bindings/mpi/interposer/side.c \
	bindings/mpi/interposer/stats.c \
	bindings/mpi/interposer/team.c \
	bindings/mpi/interposer/trial.c \
	bindings/mpi/interposer/world.c \
	src/components/tl/mpi/tl_mpi.c

MPI_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/bindings

# The loader brings in libucc.so.1 from its own directory, before an MPI can bring in UCC's. Unlike
# a RUNPATH, an RPATH comes before LD_LIBRARY_PATH.
MPI_LOADER_FLAGS = $(AM_LDFLAGS) $(NO_UNDEFINED) -module -avoid-version \
	-Wl,--no-as-needed,lib/libucc.so,--as-needed -Wl,--disable-new-dtags,-rpath,'$$ORIGIN'
MPI_INTERPOSER_FLAGS = $(AM_LDFLAGS) -module -avoid-version \
	-Wl,--no-as-needed,lib/libucc.so,--as-needed

MPI_LOADERS =
lib_LTLIBRARIES += $(MPI_LOADERS)
bin_SCRIPTS = bin/ucc_mpi
dist_man_MANS += bindings/mpi/ucc_mpi.1
CLEANFILES += bin/ucc_mpi

bin/ucc_mpi: $(top_srcdir)/bindings/mpi/ucc_mpi.in Makefile
	$(AM_V_GEN)$(MKDIR_P) bin && sed 's|[@]BIN_TO_LIB@|$(BIN_TO_LIB)|' $< >$@ && chmod +x $@

if HAVE_OPENMPI
MPI_LOADERS += libtutti_openmpi.la
libtutti_openmpi_la_SOURCES = $(MPI_LOADER_FILES)
libtutti_openmpi_la_CPPFLAGS = $(MPI_CPPFLAGS) -DFOR_OPENMPI
libtutti_openmpi_la_LDFLAGS = $(MPI_LOADER_FLAGS)
EXTRA_libtutti_openmpi_la_DEPENDENCIES = lib/libucc.so
plugin_LTLIBRARIES += libtutti_interposer_openmpi.la
libtutti_interposer_openmpi_la_SOURCES = $(MPI_INTERPOSER_FILES)
libtutti_interposer_openmpi_la_CPPFLAGS = $(MPI_CPPFLAGS) -DFOR_OPENMPI $(OPENMPI_CFLAGS)
libtutti_interposer_openmpi_la_LIBADD = $(NET_LIBS)
libtutti_interposer_openmpi_la_LDFLAGS = $(MPI_INTERPOSER_FLAGS)
EXTRA_libtutti_interposer_openmpi_la_DEPENDENCIES = lib/libucc.so
endif

if HAVE_MPICH
MPI_LOADERS += libtutti_mpich.la
libtutti_mpich_la_SOURCES = $(MPI_LOADER_FILES)
libtutti_mpich_la_CPPFLAGS = $(MPI_CPPFLAGS) -DFOR_MPICH
libtutti_mpich_la_LDFLAGS = $(MPI_LOADER_FLAGS)
EXTRA_libtutti_mpich_la_DEPENDENCIES = lib/libucc.so
plugin_LTLIBRARIES += libtutti_interposer_mpich.la
libtutti_interposer_mpich_la_SOURCES = $(MPI_INTERPOSER_FILES)
libtutti_interposer_mpich_la_CPPFLAGS = $(MPI_CPPFLAGS) -DFOR_MPICH $(MPICH_CFLAGS)
libtutti_interposer_mpich_la_LIBADD = $(NET_LIBS)
libtutti_interposer_mpich_la_LDFLAGS = $(MPI_INTERPOSER_FLAGS)
EXTRA_libtutti_interposer_mpich_la_DEPENDENCIES = lib/libucc.so
endif

if HAVE_MPI_ABI
MPI_LOADERS += libtutti_mpi_abi.la
libtutti_mpi_abi_la_SOURCES = $(MPI_LOADER_FILES)
libtutti_mpi_abi_la_CPPFLAGS = $(MPI_CPPFLAGS) -DFOR_MPI_ABI
libtutti_mpi_abi_la_LDFLAGS = $(MPI_LOADER_FLAGS)
EXTRA_libtutti_mpi_abi_la_DEPENDENCIES = lib/libucc.so
plugin_LTLIBRARIES += libtutti_interposer_mpi_abi.la
libtutti_interposer_mpi_abi_la_SOURCES = $(MPI_INTERPOSER_FILES)
libtutti_interposer_mpi_abi_la_CPPFLAGS = $(MPI_CPPFLAGS) -DFOR_MPI_ABI $(MPI_ABI_CFLAGS)
libtutti_interposer_mpi_abi_la_LIBADD = $(NET_LIBS)
libtutti_interposer_mpi_abi_la_LDFLAGS = $(MPI_INTERPOSER_FLAGS)
EXTRA_libtutti_interposer_mpi_abi_la_DEPENDENCIES = lib/libucc.so
endif
