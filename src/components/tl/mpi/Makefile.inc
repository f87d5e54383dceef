if HAVE_MPI
plugin_LTLIBRARIES += libtutti_tl_mpi.la
libtutti_tl_mpi_la_SOURCES = src/components/tl/mpi/tl_mpi.c
libtutti_tl_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
libtutti_tl_mpi_la_LIBADD = $(NET_LIBS) $(MPI_LIBS)
libtutti_tl_mpi_la_LDFLAGS = $(PLUGIN_FLAGS)
endif
