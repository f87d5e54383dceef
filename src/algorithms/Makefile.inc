noinst_LTLIBRARIES += libalgorithms.la
libalgorithms_la_SOURCES = src/algorithms/allgather_bruck.c src/algorithms/allgather_knomial.c \
	src/algorithms/allreduce_knomial.c src/algorithms/alltoall_bruck.c \
	src/algorithms/alltoall_pairwise.c src/algorithms/barrier_dissemination.c src/algorithms/dbt.c \
	src/algorithms/grid.c src/algorithms/linear.c src/algorithms/reduce_scatter_knomial.c \
	src/algorithms/reduce_scatter_pairwise.c src/algorithms/registry.c src/algorithms/ring.c \
	src/algorithms/scan.c src/algorithms/split.c src/algorithms/tree.c
