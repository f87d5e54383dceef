/* Lists of components: "all", "shm,self", "^ucp", "tl_ucp,mc_cpu". */
#include "settings/store.h"
#include "utils/ascii.h"

#include <string.h>

#define LAYER_LENGTH 3 /* of "tl/" */

static const char *const our_components[] = {
    "cl/basic", "cl/hier", "mc/cpu",  "mc/cuda", "tl/cuda", "tl/mpi",
    "tl/nccl",  "tl/ofi",  "tl/self", "tl/shm",  "tl/tcp",  "tl/ucp",
};
static const char *const ucc_components[] = {
    "cl/doca_urom", "ec/cpu", "ec/cuda", "ec/rocm", "mc/rocm", "tl/mlx5", "tl/rccl", "tl/sharp",
};

const char *our_component(unsigned index)
{
    return index < ARRAY_LENGTH(our_components) ? our_components[index] : NULL;
}

const char *known_component(unsigned index)
{
    if (index < ARRAY_LENGTH(our_components)) {
        return our_components[index];
    }
    index -= ARRAY_LENGTH(our_components);
    if (index < ARRAY_LENGTH(ucc_components)) {
        return ucc_components[index];
    }
    const plugin_t *plugin = plugin_at(index - ARRAY_LENGTH(ucc_components));
    return plugin ? plugin->name : NULL;
}

typedef struct {
    const char *rest;
    bool excludes;
    char item[64];
} reader_t;

static reader_t list_open(const char *list)
{
    list += strspn(list, " \t");
    return (reader_t){.rest = list + (*list == '^'), .excludes = *list == '^'};
}

static bool list_next(reader_t *reader)
{
    reader->rest += strspn(reader->rest, ", \t");
    size_t length = strcspn(reader->rest, ", \t");
    snprintf(reader->item, sizeof(reader->item), "%.*s", (int)length, reader->rest);
    reader->rest += length;
    return length > 0;
}

static bool list_has(const char *list, const char *name)
{
    for (reader_t reader = list_open(list); list_next(&reader);) {
        if (ascii_case_equal(reader.item, name)) {
            return true;
        }
    }
    return false;
}

bool name_list_allows(const char *list, const char *name)
{
    return strcmp(name, "self") == 0 ||
           (list_has(list, name) || list_has(list, "all")) != list_open(list).excludes;
}

bool name_list_names(const char *list, const char *name)
{
    return !list_open(list).excludes && list_has(list, name);
}

uint64_t name_list_hash(const char *list)
{
    /* A union of bits, so that order and repeats do not count. */
    uint64_t bits[16] = {0};
    reader_t reader =
        list_open(list_has(list, "all") ? list_open(list).excludes ? "^all" : "all" : list);
    while (list_next(&reader)) {
        for (size_t i = 0; strcmp(reader.item, "self") != 0 && i < ARRAY_LENGTH(bits); i++) {
            bits[i] |= UINT64_C(1) << tutti_hash_text(i, reader.item) % 64;
        }
    }
    uint64_t hash = reader.excludes;
    for (size_t i = 0; i < ARRAY_LENGTH(bits); i++) {
        hash = tutti_hash_mix(hash, bits[i]);
    }
    return hash;
}

/* "cuda" and "tl_cuda" both name tl/cuda. */
static bool module_is(const char *item, const char *component)
{
    bool has_layer = ascii_case_equal_n(item, component, LAYER_LENGTH - 1) &&
                     (item[LAYER_LENGTH - 1] == '_' || item[LAYER_LENGTH - 1] == '/');
    return ascii_case_equal(has_layer ? item + LAYER_LENGTH : item, component + LAYER_LENGTH);
}

bool module_list_allows(const char *list, const plugin_t *plugin)
{
    bool layer_named = false;
    reader_t reader = list_open(list);
    while (list_next(&reader)) {
        if (ascii_case_equal(reader.item, "all") || module_is(reader.item, plugin->name)) {
            return !reader.excludes;
        }
        const char *other;
        for (unsigned i = 0; (other = known_component(i)); i++) {
            layer_named |=
                strncmp(other, plugin->name, LAYER_LENGTH) == 0 && module_is(reader.item, other);
        }
    }
    /* Nothing works without these three, so only excluding them by name leaves them out. */
    return reader.excludes || !layer_named || strcmp(plugin->name, "cl/basic") == 0 ||
           strcmp(plugin->name, "mc/cpu") == 0 || strcmp(plugin->name, "tl/self") == 0;
}

static ucc_status_t check_item(const tutti_config_field_t *field, const reader_t *reader,
                               problem_t *problem)
{
    const char *layer = field->flags & FIELD_CLS ? "cl/" : field->flags & FIELD_TLS ? "tl/" : "";
    const char *component;
    nearest_t nearest = {.word = reader->item};
    nearest_consider(&nearest, "all");
    for (unsigned i = 0; (component = known_component(i)); i++) {
        if (strncmp(component, layer, strlen(layer)) != 0) {
            continue;
        }
        const char *name = component + LAYER_LENGTH;
        if (*layer ? strcmp(reader->item, name) == 0 : module_is(reader->item, component)) {
            if (*layer && !reader->excludes && i < ARRAY_LENGTH(our_components) &&
                !plugin_find(component)) {
                log_warn_once("the %s setting names %s, which this install was built without",
                              field->name, component);
            }
            return UCC_OK;
        }
        if (plugin_find(component)) {
            char module[SETTING_NAME_BYTES];
            snprintf(module, sizeof(module), "%.2s_%s", component, name);
            nearest_consider(&nearest, *layer ? name : module);
            nearest_consider(&nearest, name);
        }
    }
    const char *what = field->flags & FIELD_CLS ? "layer" : *layer ? "transport" : "module";
    return nearest_explain(&nearest, what, problem);
}

static bool is_known(const tutti_config_field_t *field, const reader_t *reader, problem_t *problem)
{
    return strcmp(reader->item, "all") == 0 ||
           ((field->flags & FIELD_MODULES) && strncmp(reader->item, "sysinfo_", 8) == 0) ||
           check_item(field, reader, problem) == UCC_OK;
}

ucc_status_t name_list_check(const tutti_config_field_t *field, const char *warning, char *list,
                             problem_t *problem)
{
    reader_t reader = list_open(list);
    char *start = list + (reader.rest - list), *end = start;
    if (strchr(start, '^')) {
        return problem_set(problem, "'^' goes once, at the start, and excludes the whole list");
    }
    problem_set(problem, "the list names nothing");
    bool has_known = false;
    while (!has_known && list_next(&reader)) {
        has_known = is_known(field, &reader, problem);
    }
    if (!has_known) {
        return UCC_ERR_INVALID_PARAM;
    }
    for (reader.rest = start; list_next(&reader);) {
        if (!is_known(field, &reader, problem)) {
            log_warn_once("%s: %s", warning, problem->text);
            continue;
        }
        if (end > start) {
            *end++ = ',';
        }
        end = mempcpy(end, reader.item, strlen(reader.item));
    }
    *end = '\0';
    return UCC_OK;
}
