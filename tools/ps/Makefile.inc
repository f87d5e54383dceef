bin_PROGRAMS += bin/ucc_ps
bin_ucc_ps_SOURCES = tools/ps/main.c tools/ps/survey.c src/health/board.c src/core/signature.c \
	src/utils/names.c
bin_ucc_ps_CPPFLAGS = $(AM_CPPFLAGS)
bin_ucc_ps_LDADD = $(JANSSON_LIBS)
dist_man_MANS += tools/ps/ucc_ps.1
