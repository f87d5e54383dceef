bin_PROGRAMS += bin/ucc_perftest
bin_ucc_perftest_SOURCES = tools/perf/main.c tools/perf/options.c tools/perf/catalog.c
bin_ucc_perftest_SOURCES += tools/perf/common.c tools/perf/memory.c tools/perf/traffic.c
bin_ucc_perftest_SOURCES += tools/perf/problem.c tools/perf/runner.c tools/perf/timing.c
bin_ucc_perftest_SOURCES += tools/perf/values.c tools/perf/check.c tools/perf/report.c
bin_ucc_perftest_SOURCES += tools/perf/measure.c tools/perf/tune.c tools/perf/tune_file.c
bin_ucc_perftest_LDADD = $(TOOL_LIBS) $(JANSSON_LIBS) -lm
dist_man_MANS += tools/perf/ucc_perftest.1
