bin_PROGRAMS += bin/ucc_run
bin_ucc_run_SOURCES = tools/run/main.c tools/run/job.c tools/run/binding.c tools/run/descendants.c
bin_ucc_run_LDADD = $(HWLOC_LIBS)
dist_man_MANS += tools/run/ucc_run.1
