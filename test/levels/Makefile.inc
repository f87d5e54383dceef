check_PROGRAMS += test/levels/rank
test_levels_rank_SOURCES = test/levels/rank.c
test_levels_rank_LDADD = libucc.la

# tl/shm once more, with every record logged.
check_LTLIBRARIES += test/levels/libtutti_tl_shm.la
test_levels_libtutti_tl_shm_la_SOURCES = $(SHM_FILES) test/levels/observer.c
test_levels_libtutti_tl_shm_la_CPPFLAGS = $(AM_CPPFLAGS) -DSHM_OBSERVED
test_levels_libtutti_tl_shm_la_LIBADD = libutils.la
test_levels_libtutti_tl_shm_la_LDFLAGS = $(PLUGIN_FLAGS) -rpath /nowhere
