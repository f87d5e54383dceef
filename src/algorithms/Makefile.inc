noinst_LTLIBRARIES += libalgorithms.la
libalgorithms_la_SOURCES = src/algorithms/allgather_bruck.c \
	src/algorithms/allgather_knomial.c src/algorithms/allgather_ring.c \
	src/algorithms/allreduce_dbt.c src/algorithms/allreduce_knomial.c \
	src/algorithms/allreduce_ring.c src/algorithms/allreduce_sra.c \
	src/algorithms/alltoall_bruck.c src/algorithms/alltoall_pairwise.c \
	src/algorithms/barrier_dissemination.c src/algorithms/bcast_dbt.c \
	src/algorithms/bcast_knomial.c src/algorithms/bcast_sag.c src/algorithms/dbt.c \
	src/algorithms/gather_knomial.c src/algorithms/grid.c src/algorithms/linear.c \
	src/algorithms/reduce_dbt.c src/algorithms/reduce_knomial.c \
	src/algorithms/reduce_scatter_knomial.c src/algorithms/reduce_scatter_pairwise.c \
	src/algorithms/reduce_scatter_ring.c src/algorithms/reduce_srg.c src/algorithms/registry.c \
	src/algorithms/scatter_knomial.c
