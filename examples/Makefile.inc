noinst_PROGRAMS += examples/allreduce examples/messages examples/replacement examples/survivors
examples_allreduce_LDADD = $(TOOL_LIBS)
examples_messages_LDADD = $(TOOL_LIBS)
examples_replacement_LDADD = $(TOOL_LIBS)
examples_survivors_LDADD = $(TOOL_LIBS)
