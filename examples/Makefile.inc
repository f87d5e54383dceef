#OFF noinst_PROGRAMS += examples/allreduce examples/survivors
#OFF examples_allreduce_LDADD = $(TOOL_LIBS)
#OFF examples_survivors_LDADD = $(TOOL_LIBS)
