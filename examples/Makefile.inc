# noinst_PROGRAMS += examples/allreduce
# examples_allreduce_LDADD = $(TOOL_LIBS)
