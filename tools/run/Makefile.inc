# bin_PROGRAMS += bin/ucc_run
# bin_ucc_run_SOURCES = tools/run/main.c
# bin_ucc_run_LDADD = $(TOOL_LIBS)
# dist_man_MANS += tools/run/ucc_run.1
