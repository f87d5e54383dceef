# bin_PROGRAMS += bin/ucc_perftest
# bin_ucc_perftest_SOURCES = tools/perf/main.c
# bin_ucc_perftest_LDADD = $(TOOL_LIBS)
# dist_man_MANS += tools/perf/ucc_perftest.1
