check_PROGRAMS += test/config/tests
# The library exports none of its own functions, so those under test are compiled in again.
test_config_tests_SOURCES = \
	test/config/attributes.c \
	test/config/file.c \
	test/config/info.c \
	test/config/loading.c \
	test/config/parsers.c \
	test/config/printed.c \
	test/config/transport.c \
	test/config/variables.c \
	src/settings/plugins.c \
	src/settings/log_writer.c \
	src/settings/tune.c \
	src/settings/tune_names.c
test_config_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_config_tests_LDADD = libutils.la $(TEST_LIBS)

check_LTLIBRARIES += test/config/libtutti_tl_probe.la
test_config_libtutti_tl_probe_la_SOURCES = test/config/probe.c
test_config_libtutti_tl_probe_la_LDFLAGS = $(PLUGIN_FLAGS) -rpath /nowhere

# The example of 0.1, unchanged, with the headers that an install has for it.
COMPAT_HEADER = test/config/include/compat.h
CLEANFILES += $(COMPAT_HEADER)
$(test_config_released_libtutti_tl_unix_la_OBJECTS): $(COMPAT_HEADER)
$(test_config_released_gpu_libtutti_tl_waiter_la_OBJECTS): $(COMPAT_HEADER)
$(COMPAT_HEADER): config/compat-header src/utils/common.h src/utils/clock.h src/topo/place.h
	$(AM_V_GEN)$(top_srcdir)/config/compat-header $(@D)
check_LTLIBRARIES += test/config/released/libtutti_tl_unix.la
test_config_released_libtutti_tl_unix_la_SOURCES = test/config/released/unix.c
test_config_released_libtutti_tl_unix_la_CPPFLAGS = -Itest/config/include $(AM_CPPFLAGS)
test_config_released_libtutti_tl_unix_la_LDFLAGS = $(PLUGIN_FLAGS) -rpath /nowhere

check_LTLIBRARIES += test/config/released/gpu/libtutti_tl_waiter.la
test_config_released_gpu_libtutti_tl_waiter_la_SOURCES = test/config/released/waiter.c
test_config_released_gpu_libtutti_tl_waiter_la_CPPFLAGS = -Itest/config/include $(AM_CPPFLAGS)
test_config_released_gpu_libtutti_tl_waiter_la_LDFLAGS = $(PLUGIN_FLAGS) -rpath /nowhere

check_LTLIBRARIES += examples/transport/libtutti_tl_unix.la
examples_transport_libtutti_tl_unix_la_SOURCES = examples/transport/unix.c
examples_transport_libtutti_tl_unix_la_LDFLAGS = $(PLUGIN_FLAGS) -rpath /nowhere

check_LTLIBRARIES += test/config/stopping/libtutti_tl_unix.la
test_config_stopping_libtutti_tl_unix_la_SOURCES = test/config/stopping/unix.c
test_config_stopping_libtutti_tl_unix_la_LDFLAGS = $(PLUGIN_FLAGS) -rpath /nowhere

EXTRA_test_config_tests_DEPENDENCIES = test/config/released/libtutti_tl_unix.la \
	test/config/stopping/libtutti_tl_unix.la \
	test/config/libtutti_tl_probe.la \
	examples/transport/libtutti_tl_unix.la
