bin_PROGRAMS += bin/ucc_info
bin_ucc_info_SOURCES = tools/info/check.c tools/info/check_rank.c tools/info/main.c
bin_ucc_info_LDADD = $(TOOL_LIBS)
dist_man_MANS += tools/info/ucc_info.1
