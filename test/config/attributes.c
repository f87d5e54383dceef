/* Every attribute query zeroes the struct, and then fills only what the mask names. */
#include "config/printed.h"
#include "core/context.h"

#include <dlfcn.h>
#include <glob.h>

const tutti_services_t *tutti_services; /* for core/component.c */

#define POISONED(attr, bits) (memset(&(attr), TEST_POISON, sizeof(attr)), (attr).mask = (bits))
#define EXPECTING(attr, bits) (memset(&(attr), 0, sizeof(attr)), (attr).mask = (bits))
#define EXPECT(want, all, bits, member) ((want).member = (want).mask & (bits) ? (all).member : 0)

/* Padding counts too. */
static void check_bytes(const void *got, const void *want, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++) {
        CHECKF(((const char *)got)[i] == ((const char *)want)[i], "byte %zu is %#x", i,
               ((const uint8_t *)got)[i]);
    }
}

static void check_component_lib(const tutti_component_t *component)
{
    tutti_component_lib_attr_t all, got, want;
    POISONED(all, UINT64_MAX);
    component_get_lib_attr(component, &all);
    CHECK(all.thread_mode <= UCC_THREAD_MULTIPLE && all.coll_types <= TUTTI_COLLS_ALL);
    CHECK(all.min_team_size >= 1 && all.min_team_size <= all.max_team_size);
    for (uint64_t mask = 0; mask < 32; mask++) {
        test_note("%s, mask %#jx", component->name, mask);
        POISONED(got, mask);
        component_get_lib_attr(component, &got);
        EXPECTING(want, mask);
        want.flags = component->flags;
        EXPECT(want, all, TUTTI_COMPONENT_ATTR_THREAD_MODE, thread_mode);
        EXPECT(want, all, TUTTI_COMPONENT_ATTR_COLL_TYPES, coll_types);
        EXPECT(want, all, TUTTI_COMPONENT_ATTR_TEAM_SIZES, min_team_size);
        EXPECT(want, all, TUTTI_COMPONENT_ATTR_TEAM_SIZES, max_team_size);
        check_bytes(&got, &want, sizeof(got));
    }
}

TEST(attributes, of_every_plugin)
{
    glob_t files;
    CHECK(glob(test_build_path("lib/tutti/libtutti_??_*.so"), 0, NULL, &files) == 0);
    CHECK(glob(test_build_path("test/config/.libs/libtutti_*.so"), GLOB_APPEND, NULL, &files) == 0);
    int n_loaded = 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        void *plugin = dlopen(files.gl_pathv[i], RTLD_NOW); /* fails without a GPU's driver */
        if (plugin) {
            check_component_lib(
                ((const tutti_component_entry_t *)dlsym(plugin, "tutti_component"))->component);
            n_loaded++;
        }
    }
    globfree(&files);
    CHECK(n_loaded >= 6);
}

static void check_component_context(const open_component_t *open)
{
    tutti_component_context_attr_t all = {.mask = TUTTI_COMPONENT_ATTR_ADDRESS_BYTES}, got, want;
    CHECK_OK(component_get_context_attr(open->component, open->tl, &all));
    for (uint64_t mask = 0; mask < 32; mask++) {
        test_note("%s, mask %#jx", open->component->name, mask);
        uint8_t *address = test_alloc(all.address_bytes);
        POISONED(got, mask);
        got.address = address;
        CHECK_OK(component_get_context_attr(open->component, open->tl, &got));
        EXPECTING(want, mask);
        want.flags = open->component->flags;
        want.address = address;
        EXPECT(want, all, TUTTI_COMPONENT_ATTR_ADDRESS_BYTES, address_bytes);
        check_bytes(&got, &want, sizeof(got));
        bool written = false;
        for (size_t i = 0; i < all.address_bytes; i++) {
            written |= address[i] != TEST_POISON;
        }
        CHECK_EQ(written, all.address_bytes > 0 && (mask & TUTTI_COMPONENT_ATTR_ADDRESS));
        test_free(address);
    }
}

static void check_open_components(test_rank_t *self)
{
    const context_t *context = self->context;
    const char *names = "";
    for (unsigned i = 0; i < context->n_cls + context->n_tls; i++) {
        const open_component_t *open =
            i < context->n_cls ? &context->cls[i] : &context->tls[i - context->n_cls];
        check_component_context(open);
        names = test_format("%s %s", names, open->component->name);
    }
    CHECK_CONTAINS(names, "cl/basic");
    CHECK_CONTAINS(names, self->arg);
}

TEST(attributes, of_every_open_component)
{
    test_team(&(test_job_t){.ranks = 2, .arg = "tl/shm"}, check_open_components);
#if HAVE_UCX
    test_team(&(test_job_t){.ranks = 2, .arg = "tl/ucp", .env = {"UCC_TLS=ucp"}},
              check_open_components);
#endif
#if HAVE_OFI
    test_team(&(test_job_t){.ranks = 2, .arg = "tl/ofi", .env = {"UCC_TLS=ofi"}},
              check_open_components);
#endif
}

TEST(attributes, of_a_library)
{
    ucc_lib_h lib = test_lib_create(UCC_THREAD_MULTIPLE);
    ucc_lib_attr_t all = {.mask = 15}, got, want;
    CHECK_OK(ucc_lib_get_attr(lib, &all));
    CHECK(all.thread_mode == UCC_THREAD_MULTIPLE && all.coll_types == TUTTI_COLLS_ALL &&
          all.reduction_types);
    for (uint64_t mask = 0; mask < 16; mask++) {
        test_note("mask %#jx", mask);
        POISONED(got, mask);
        CHECK_OK(ucc_lib_get_attr(lib, &got));
        EXPECTING(want, mask);
        EXPECT(want, all, UCC_LIB_ATTR_FIELD_THREAD_MODE, thread_mode);
        EXPECT(want, all, UCC_LIB_ATTR_FIELD_COLL_TYPES, coll_types);
        EXPECT(want, all, UCC_LIB_ATTR_FIELD_REDUCTION_TYPES, reduction_types);
        EXPECT(want, all, UCC_LIB_ATTR_FIELD_SYNC_TYPE, sync_type);
        check_bytes(&got, &want, sizeof(got));
    }
    CHECK_OK(ucc_finalize(lib));
}

static void check_context(test_rank_t *self)
{
    ucc_context_attr_t all = {.mask = 31}, got, want;
    CHECK_OK(ucc_context_get_attr(self->context, &all));
    CHECK(all.ctx_addr && all.ctx_addr_len > 0 && all.global_work_buffer_size > 0);
    for (uint64_t mask = 0; mask < 32; mask++) {
        test_note("mask %#jx", mask);
        POISONED(got, mask);
        CHECK_OK(ucc_context_get_attr(self->context, &got));
        EXPECTING(want, mask);
        EXPECT(want, all, UCC_CONTEXT_ATTR_FIELD_TYPE, type);
        EXPECT(want, all, UCC_CONTEXT_ATTR_FIELD_SYNC_TYPE, sync_type);
        EXPECT(want, all, UCC_CONTEXT_ATTR_FIELD_CTX_ADDR, ctx_addr);
        EXPECT(want, all, UCC_CONTEXT_ATTR_FIELD_CTX_ADDR | UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN,
               ctx_addr_len);
        EXPECT(want, all, UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE, global_work_buffer_size);
        check_bytes(&got, &want, sizeof(got));
    }
}

TEST(attributes, of_a_context)
{
    test_team(&(test_job_t){.ranks = 2}, check_context);
}
