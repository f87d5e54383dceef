# One makefile for the whole tree; each directory's part is its Makefile.inc.
# The build tree is laid out like an install (bin/, lib/, lib/tutti/), so everything runs in place.

ACLOCAL_AMFLAGS = -I config/m4

DEFS =
AM_CPPFLAGS = -D_GNU_SOURCE -include $(top_builddir)/config.h -I$(top_srcdir)/src \
	$(HWLOC_CFLAGS) $(INIH_CFLAGS) $(JANSSON_CFLAGS) $(PMIX_CFLAGS)
# Without -ffp-contract=off a reduction's bits would depend on the instruction set.
AM_CFLAGS = -std=gnu11 -pthread -ffp-contract=off \
	-fvisibility=hidden -fno-plt -fno-semantic-interposition -ffunction-sections -fdata-sections \
	-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	-Wno-unused-parameter -Wno-missing-field-initializers $(WERROR) $(SANITIZER_FLAGS)
AM_CXXFLAGS = -pthread -Wall -Wextra $(WERROR) $(SANITIZER_FLAGS)
AM_LDFLAGS = -Wl,--gc-sections -Wl,--as-needed

PLUGIN_FLAGS = $(AM_LDFLAGS) $(NO_UNDEFINED) -module -avoid-version \
	-Wl,--version-script=$(top_srcdir)/config/plugin.map
# Naming the library's file, and not libucc.la, keeps libtool's wrappers and absolute paths out.
TOOL_LIBS = lib/libucc.so $(TOOL_RPATH)
TEST_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/test -DTEST_SOURCE_DIR='"$(abs_top_srcdir)"'
TEST_LIBS = test/libharness.la $(TEST_LINKING) lib/libucc.so $(GTEST_LIBS) -lstdc++ -lm

plugindir = $(libdir)/tutti
apidir = $(includedir)/ucc/api
pkgconfigdir = $(libdir)/pkgconfig
cmakedir = $(libdir)/cmake/ucc

api_HEADERS = src/ucc/api/ucc.h src/ucc/api/ucc_def.h src/ucc/api/ucc_status.h \
	src/ucc/api/ucc_version.h src/ucc/api/uccx.h
pkgconfig_DATA = ucc.pc
cmake_DATA = ucc-config.cmake ucc-config-version.cmake

# What a plug-in built outside the tree needs.
componentdir = $(includedir)/tutti
interfacedir = $(componentdir)/plugin
interface_HEADERS = src/plugin/base.h src/plugin/cl.h src/plugin/coll.h src/plugin/component.h \
	src/plugin/config.h src/plugin/datatype.h src/plugin/device.h src/plugin/hash.h \
	src/plugin/list.h src/plugin/log.h src/plugin/mc.h src/plugin/place.h src/plugin/stream.h \
	src/plugin/task.h src/plugin/tl.h

lib_LTLIBRARIES = libucc.la
noinst_LTLIBRARIES = libutils.la libtopo.la
plugin_LTLIBRARIES =
check_LTLIBRARIES =
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
dist_bin_SCRIPTS =
dist_man_MANS =
CLEANFILES = lib

libutils_la_SOURCES =
libutils_la_LIBADD = $(INIH_LIBS) -lm
libtopo_la_SOURCES =
libtopo_la_LIBADD = $(HWLOC_LIBS)
libucc_la_SOURCES =
libucc_la_LIBADD = libutils.la libtopo.la
libucc_la_LDFLAGS = $(AM_LDFLAGS) $(NO_UNDEFINED) -version-info 1:0:0 \
	-Wl,--version-script=$(top_srcdir)/config/libucc.map

lib/libucc.so: libucc.la
	$(AM_V_at)ln -sfn .libs lib && ln -sfn . .libs/tutti && touch -c $@

all-local: lib/libucc.so

AM_NVCCFLAGS = --forward-unknown-to-host-compiler -std=c++17 -fvisibility=hidden --fmad=false \
	-include $(top_builddir)/config.h -I$(top_srcdir)/src
NVCCFLAGS = -O3 -lineinfo
.cu.lo:
	$(AM_V_GEN)$(LIBTOOL) $(AM_V_lt) --tag=CC --mode=compile $(NVCC) \
	    $(AM_NVCCFLAGS) $(NVCC_ARCH) $(NVCCFLAGS) -MMD -MP -MT $@ -MF $(@:.lo=.d) -c -o $@ $<
CUDA_DEPENDENCY_FILES = $(wildcard src/components/*/*/*.d test/*/*.d)
CLEANFILES += $(CUDA_DEPENDENCY_FILES)
-include $(CUDA_DEPENDENCY_FILES)

include src/utils/Makefile.inc
include src/topo/Makefile.inc
include src/algorithms/Makefile.inc
include src/schedule/Makefile.inc
include src/net/Makefile.inc
include src/matching/Makefile.inc
include src/settings/Makefile.inc
include src/core/Makefile.inc
include src/health/Makefile.inc
include src/membership/Makefile.inc
include src/report/Makefile.inc
include src/device/Makefile.inc
include src/wrappers/Makefile.inc
include src/api/Makefile.inc
include src/bootstrap/Makefile.inc
include src/components/cl/basic/Makefile.inc
include src/components/cl/hier/Makefile.inc
include src/components/tl/self/Makefile.inc
include src/components/tl/shm/Makefile.inc
include src/components/tl/tcp/Makefile.inc
include src/components/tl/ucp/Makefile.inc
include src/components/tl/ofi/Makefile.inc
include src/components/tl/mpi/Makefile.inc
include src/components/tl/cuda/Makefile.inc
include src/components/tl/nccl/Makefile.inc
include src/components/mc/cpu/Makefile.inc
include src/components/mc/cuda/Makefile.inc
include bindings/mpi/Makefile.inc
include tools/info/Makefile.inc
include tools/perf/Makefile.inc
include tools/ps/Makefile.inc
include tools/run/Makefile.inc
include examples/Makefile.inc

if HAVE_GTEST
include test/harness/Makefile.inc
include test/collectives/Makefile.inc
include test/api/Makefile.inc
include test/clients/Makefile.inc
include test/core/Makefile.inc
include test/runtime/Makefile.inc
include test/survival/Makefile.inc
include test/config/Makefile.inc
include test/faults/Makefile.inc
include test/tools/Makefile.inc
include test/algorithms/Makefile.inc
include test/levels/Makefile.inc
include test/net/Makefile.inc
include test/rdma/Makefile.inc
include test/memory/Makefile.inc
include test/mpi/Makefile.inc
include test/torch/Makefile.inc
endif

# For test/run, which names the AREAS.
test-programs: all
	@$(MAKE) $(AM_MAKEFLAGS) $(check_LTLIBRARIES) \
	    $(filter $(addprefix test/,$(addsuffix /%,$(AREAS))),$(check_PROGRAMS))

check-local:
if HAVE_GTEST
	$(top_srcdir)/test/run --built . --no-scripts
else
	@echo 'The tests need googletest; running only the self-test.'
	bin/ucc_info --check
endif

docs:
	$(AM_V_GEN)$(MKDIR_P) docs && cd $(top_srcdir) && \
	    VERSION=$(PACKAGE_VERSION) OUTPUT='$(abs_builddir)/docs' doxygen config/Doxyfile

clean-local:
	rm -rf docs/api

# Libtool's .la files hold absolute paths, and nothing reads them.
install-data-hook:
	$(top_srcdir)/config/compat-header "$(DESTDIR)$(componentdir)"
	rm -f "$(DESTDIR)$(plugindir)"/libtutti_*.la

install-exec-hook:
	rm -f "$(DESTDIR)$(libdir)/libucc.la" $(MPI_LOADERS:%="$(DESTDIR)$(libdir)/%")

uninstall-local:
	$(top_srcdir)/config/compat-header --remove "$(DESTDIR)$(componentdir)"
	rm -f $(plugin_LTLIBRARIES:%.la="$(DESTDIR)$(plugindir)/%.so") \
	    $(MPI_LOADERS:%.la="$(DESTDIR)$(libdir)/%.so") \
	    "$(DESTDIR)$(libdir)/libucc.so" "$(DESTDIR)$(libdir)"/libucc.so.1*

# The tarball takes whole directories, less whatever was built in them. In EXTRA_DIST, docs would
# name the target above.
EXTRA_DIST = .ci .clang-format .clang-tidy LICENSE README.md autogen.sh compile_flags.txt \
	mypy.ini ruff.toml bindings config examples src test tools
dist-hook:
	cp -Rp $(top_srcdir)/docs $(distdir)
	chmod -R u+w $(distdir)
	cd $(distdir) && rm -rf docs/api $(check_PROGRAMS) $(noinst_PROGRAMS) && touch .tarball
	find $(distdir) -mindepth 1 \( -name .deps -o -name .libs -o -name .dirstamp -o -name '*.d' -o -name '*.o' \
	    -o -name '*.l[ao]' -o -name '*.so' -o -name '*~' -o -name __pycache__ -o -name '.*_cache' \
	    -o -name '*.egg-info' -o -name build -o -name dist \) -prune -exec rm -rf {} +

.PHONY: docs test-programs
