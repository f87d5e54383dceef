/* uccx_report: what this install is, and what it finds on this machine. */
#include "core/memory.h"
#include "report/explain.h"
#include "settings/store.h"
#include "topo/nic.h"
#include "utils/ascii.h"

#include <stdlib.h>
#include <string.h>

static void describe_scores(const settings_t *settings, tutti_layer_t layer, FILE *stream)
{
    fprintf(stream, "Default %s scores:", layer == TUTTI_LAYER_CL ? "CLs" : "TLs");
    plugin_t *plugin;
    for (unsigned i = 0; (plugin = plugin_at(i)); i++) {
        if (plugin->layer == layer && settings_load(settings, plugin)) {
            fprintf(stream, " %s=%u", plugin_short_name(plugin), plugin->entry->component->score);
        }
    }
    fputc('\n', stream);
}

/* The indices are those that this component's TUNE rules take. */
static void describe_kind(const tune_scope_t *scope, tutti_coll_kind_t kind, FILE *stream)
{
    const tutti_method_t *method;
    for (unsigned index = 0; tune_algorithm_at(scope, kind, index, &method); index++) {
        if (index == 0) {
            const char *name = tutti_coll_kind_names[kind];
            fprintf(stream, "  %c%s\n", ascii_upper(name[0]), name + 1);
        }
        fprintf(stream, "    %u : %16s : %s\n", index, method ? method->name : "-",
                !method       ? "UCC has an algorithm here that has no counterpart"
                : method->doc ? method->doc
                              : "");
    }
}

static void describe_algorithms(const settings_t *settings, FILE *stream)
{
    plugin_t *plugin;
    for (unsigned i = 0; (plugin = plugin_at(i)); i++) {
        if (plugin->layer == TUTTI_LAYER_MC || !settings_load(settings, plugin)) {
            continue;
        }
        tune_scope_t scope;
        settings_tune_scope(plugin->entry->component, &scope);
        fprintf(stream, "%s algorithms:\n", plugin->name);
        for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
            describe_kind(&scope, kind, stream);
        }
        fputc('\n', stream);
    }
}

/* Closes a memory stream, whose text is then the caller's only if all went well. */
static ucc_status_t finish_text(FILE *stream, ucc_status_t status, char **text)
{
    bool failed = ferror(stream);
    if ((fclose(stream) != 0 || failed || !*text) && status == UCC_OK) {
        status = UCC_ERR_NO_MEMORY;
    }
    if (status != UCC_OK) {
        free(*text);
    }
    return status;
}

static ucc_status_t describe_loaded(settings_t *settings, const plugin_t *plugin, bool *has_gpu,
                                    FILE *stream)
{
    const component_config_t *config;
    ucc_status_t status = settings_component(settings, plugin, &config);
    if (status != UCC_OK) {
        return status;
    }
    char *text = NULL;
    size_t length;
    FILE *details = open_memstream(&text, &length);
    if (!details) {
        return UCC_ERR_NO_MEMORY;
    }
    const tutti_component_t *component = plugin->entry->component;
    bool usable = !component->report || component->report(config->values, details) == UCC_OK;
    if (strcmp(plugin->name, "mc/cuda") == 0) {
        *has_gpu = usable;
    } else if (usable && !*has_gpu &&
               (strcmp(plugin->name, "tl/cuda") == 0 || strcmp(plugin->name, "tl/nccl") == 0)) {
        usable = false;
        fputs("it needs mc/cuda\n", details);
    }
    status = finish_text(details, UCC_OK, &text);
    if (status != UCC_OK) {
        return status;
    }
    fprintf(stream, "%s: %s\n", plugin->name, usable ? "usable" : "not usable");
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        if (*line) {
            fprintf(stream, "    %s\n", line + strspn(line, " "));
        }
    }
    free(text);
    return UCC_OK;
}

static ucc_status_t describe_environment(settings_t *settings, FILE *stream)
{
    fprintf(stream, "library: %s (%s)\n", plugin_library_path(), TUTTI_REVISION);
    fprintf(stream, "configuration file: %s\n", settings->file ? settings->file : "none");
    /* Transports ask for the memory components, which come before them in the list. */
    bool has_memory = memory_open(settings) == UCC_OK, has_gpu = false;
    ucc_status_t status = UCC_OK;
    plugin_t *plugin;
    for (unsigned i = 0; status == UCC_OK && (plugin = plugin_at(i)); i++) {
        if (settings_load(settings, plugin)) {
            status = describe_loaded(settings, plugin, &has_gpu, stream);
        } else if (plugin->failure) {
            fprintf(stream, "%s: not usable\n    cannot load it: %s\n", plugin->name,
                    plugin->failure);
        } else {
            fprintf(stream, "%s: not usable\n    UCC_MODULES leaves it out\n", plugin->name);
        }
    }
    if (has_memory) {
        memory_close();
    }
    const char *name;
    for (unsigned i = 0; (name = our_component(i)); i++) {
        if (!plugin_find(name)) {
            fprintf(stream, "%s: not usable\n    this install was built without it\n", name);
        }
    }
    return status;
}

static ucc_status_t describe_components(uccx_report_t topic, FILE *stream)
{
    settings_t *settings;
    ucc_status_t status = settings_read(NULL, NULL, NULL, &settings);
    if (status != UCC_OK) {
        return status;
    }
    if (topic == UCCX_REPORT_SCORES) {
        describe_scores(settings, TUTTI_LAYER_CL, stream);
        describe_scores(settings, TUTTI_LAYER_TL, stream);
    } else if (topic == UCCX_REPORT_ALGORITHMS) {
        describe_algorithms(settings, stream);
    } else {
        status =
            topic == UCCX_REPORT_NICS ? nic_report(stream) : describe_environment(settings, stream);
    }
    settings_release(settings);
    return status;
}

ucc_status_t uccx_report(uccx_report_t topic, char **text)
{
    if (!text || (unsigned)topic > UCCX_REPORT_NETWORK) {
        return log_invalid("uccx_report: %s",
                           text ? "the topic is not a uccx_report_t" : "text is NULL");
    }
    char *made = NULL;
    size_t length;
    FILE *stream = open_memstream(&made, &length);
    if (!stream) {
        return UCC_ERR_NO_MEMORY;
    }
    ucc_status_t status = UCC_OK;
    if (topic == UCCX_REPORT_VERSION) {
        fprintf(stream, "# UCC version=%s revision %s\n", UCC_VERSION_STRING, TUTTI_REVISION);
        fprintf(stream, "# Configured with: %s\n", TUTTI_CONFIGURE_FLAGS);
    } else if (topic == UCCX_REPORT_BUILD) {
        /* MPICH's configure compiles this. */
        fprintf(stream, "#define TUTTI_VERSION \"%s\"\n%s", PACKAGE_VERSION, TUTTI_BUILD_SETTINGS);
    } else if (topic == UCCX_REPORT_NETWORK) {
        status = explain_network(stream);
    } else {
        status = describe_components(topic, stream);
    }
    status = finish_text(stream, status, &made);
    if (status == UCC_OK) {
        *text = made;
    }
    return status;
}
