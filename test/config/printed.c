#include "config/printed.h"

void use_probe(void)
{
    SET("UCC_COMPONENT_PATH", test_build_path("test/config/.libs"));
}

static const char *print(ucc_lib_config_h lib_config, ucc_context_config_h config, unsigned flags)
{
    FILE *stream = fopen("printed", "w");
    CHECK(stream);
    fputc('\n', stream);
    if (lib_config) {
        ucc_lib_config_print(lib_config, stream, "A title", flags);
    }
    ucc_context_config_print(config, stream, "A title", flags);
    CHECK(fclose(stream) == 0);
    return test_read_file("printed");
}

const char *printed_context(ucc_context_config_h config, unsigned flags)
{
    return print(NULL, config, flags);
}

const char *printed(const char *prefix)
{
    ucc_lib_config_h lib_config;
    ucc_lib_h lib;
    ucc_context_config_h config;
    CHECK_OK(ucc_lib_config_read(prefix, NULL, &lib_config));
    CHECK_OK(ucc_init(&(ucc_lib_params_t){0}, lib_config, &lib));
    CHECK_OK(ucc_context_config_read(lib, NULL, &config));
    const char *text = print(lib_config, config, UCC_CONFIG_PRINT_CONFIG | UCC_CONFIG_PRINT_HIDDEN);
    ucc_context_config_release(config);
    ucc_lib_config_release(lib_config);
    CHECK_OK(ucc_finalize(lib));
    return text;
}

const char *report(uccx_report_t topic)
{
    char *text;
    CHECK_OK(uccx_report(topic, &text));
    const char *kept = test_format("%s", text);
    free(text);
    return kept;
}

void check_one_warning(const char *part)
{
    const char *log = test_stderr();
    CHECK_CONTAINS(log, part);
    CHECKF(test_count(log, "\n") == 1, "more than one line: %s", log);
}
