/* The environment and the modify calls. */
#include "config/printed.h"

#include <ctype.h>
#include <locale.h>
#include <unistd.h>

TEST(variables, reach_a_components_struct)
{
    use_probe();
    CHECK_CONTAINS(report(UCCX_REPORT_ENVIRONMENT),
                   "tl/probe: not usable\n    0 4 0 65536 1 none\n");
    SET("UCC_TL_PROBE_PROBE_FLAG", "Yes");
    SET("UCC_TL_PROBE_PROBE_COUNT", " 32 ");
    SET("UCC_PROBE_MODE", "off");
    SET("UCC_PROBE_BYTES", "3Mb");
    SET("UCC_PROBE_DELAY", "250ms");
    SET("UCC_PROBE_LABEL", "Mixed %s Case");
    CHECK_CONTAINS(report(UCCX_REPORT_ENVIRONMENT),
                   "tl/probe: usable\n    1 32 2 3145728 0.25 Mixed %s Case\n");
    CHECK_STREQ(test_stderr(), "");
}

#if HAVE_INIH
TEST(variables, precedence)
{
    static const struct {
        const char *name;
        bool in_file;
    } rising[] = {
        {"UCC_PROBE_COUNT", true},
        {"UCC_PROBE_COUNT", false},
        {"UCC_TL_PROBE_PROBE_COUNT", true},
        {"UCC_TL_PROBE_PROBE_COUNT", false},
        {"OMPI_UCC_PROBE_COUNT", true},
        {"OMPI_UCC_PROBE_COUNT", false},
        {"OMPI_UCC_TL_PROBE_PROBE_COUNT", true},
        {"OMPI_UCC_TL_PROBE_PROBE_COUNT", false},
    };
    use_probe();
    SET("UCC_CONFIG_FILE", "ucc.conf");
    const char *file = "";
    for (int i = 0; i < (int)TEST_LENGTH(rising); i++) {
        if (rising[i].in_file) {
            file = test_format("%s=%d\n%s", rising[i].name, 10 + i, file);
            test_write_file("ucc.conf", file);
        } else {
            SET(rising[i].name, test_format("%d", 10 + i));
        }
        CHECK_CONTAINS(printed("OMPI"), test_format("\nUCC_TL_PROBE_PROBE_COUNT=%d\n", 10 + i));
    }
    CHECK_SETTING(printed(NULL), "UCC_TL_PROBE_PROBE_COUNT=13");
    CHECK_SETTING(printed("OMP"), "UCC_TL_PROBE_PROBE_COUNT=13");
    CHECK_STREQ(test_stderr(), "");
}
#endif

TEST(variables, keys_spread_over_components)
{
    SET("UCC_TLS", "SHM, self");
    SET("UCC_CL_HIER_TLS", "^shm");
    SET("UCC_LOG_LEVEL", "Error");
    const char *text = printed(NULL);
    CHECK_SETTING(text, "UCC_CL_BASIC_TLS=shm,self");
    CHECK_SETTING(text, "UCC_CL_HIER_TLS=^shm");
    CHECK_SETTING(text, "UCC_MC_CPU_LOG_LEVEL=error");
}

TEST(variables, a_mistake_gets_one_warning_and_no_effect)
{
    static const char *const cases[][3] = {
        {"UCC_LOG_LEVLE", "info", "did you mean UCC_LOG_LEVEL?"},
        {"UCC_TSL", "shm", "did you mean UCC_TLS?"},
        {"UCC_TL_SMH_TUNE", "0", "did you mean UCC_TL_SHM_TUNE?"},
        {"UCC_TL_PROBE_PROBE_CONT", "3", "did you mean UCC_TL_PROBE_PROBE_COUNT?"},
        {"OMPI_UCC_CLSS", "basic", "ignoring OMPI_UCC_CLSS=basic"},
        {"OMPI_UCC_STATS", "y", "set UCC_STATS"},
        {"UCC_LOG_LEVEL", "warning", "did you mean warn?"},
        {"UCC_WAIT", "slep", "did you mean sleep?"},
        {"UCC_TLS", "smh", "did you mean shm?"},
        {"UCC_TLS", "shm,^ucp", "'^' goes once"},
        {"UCC_TLS", ",", "names nothing"},
        {"UCC_CLS", "basik", "did you mean basic?"},
        {"UCC_MODULES", "tl_shmm", "did you mean tl_shm?"},
        {"UCC_STATS", "maybe", "expected y or n"},
        {"UCC_PROBE_COUNT", "33", "from 2 to 32"},
        {"UCC_PROBE_COUNT", "-1", "from 2 to 32"},
        {"UCC_PROBE_BYTES", "64Q", "expected a size"},
        {"UCC_LINK_TIMEOUT", "-3", "expected a time"},
        {"UCC_LINK_TIMEOUT", "%n%s\nx", "UCC_LINK_TIMEOUT=%n%s x"},
        {"UCC_TL_SHM_TUNE", "0#alreduce:inf", "rule 2: 'alreduce'"},
        {"UCC_TL_SHM_TUNE", "allreduce:@rnig", "did you mean ring?"},
        {"UCC_TL_PROBE_TUNE", "bcast:@guess", "'guess' is not a known algorithm"},
        {"UCC_TUNE", "allreduce:@gues", "did you mean guess?"},
        {"UCC_TL_UCP_KN_RADIX", "many", "whole number"},
    };
    use_probe();
    const char *defaults = printed("OMPI");
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        test_note("%s=%s", cases[i][0], cases[i][1]);
        SET(cases[i][0], cases[i][1]);
        CHECK_STREQ(printed("OMPI"), defaults);
        check_one_warning(cases[i][2]);
        unsetenv(cases[i][0]);
    }
}

TEST(variables, an_unknown_name_leaves_the_rest_of_its_list)
{
    static const char *const cases[][4] = {
        {"UCC_TLS", "smh,ucp,self", "UCC_CL_BASIC_TLS=ucp,self", "in UCC_TLS: 'smh'"},
        {"UCC_TLS", "^ucp, spin ,ofi", "UCC_CL_HIER_TLS=^ucp,ofi", "in UCC_TLS: 'spin'"},
        {"OMPI_UCC_CLS", "basic,heir", "UCC_CLS=basic", "in OMPI_UCC_CLS: 'heir'"},
        {"UCC_MODULES", "^tl_x,tl_ofi", "UCC_MODULES=^tl_ofi", "in UCC_MODULES: 'tl_x'"},
    };
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        test_note("%s=%s", cases[i][0], cases[i][1]);
        SET(cases[i][0], cases[i][1]);
        CHECK_CONTAINS(printed("OMPI"), test_format("%s\n", cases[i][2]));
        check_one_warning(cases[i][3]);
        unsetenv(cases[i][0]);
    }
}

/* Turkish has a decimal comma, and its 'I' and 'i' are different letters. */
TEST(variables, read_alike_in_any_locale)
{
    SET("UCC_TL_SHM_TUNE", "FANIN:0-INF:@KNOMIAL#ALLREDUCE:@RING");
    SET("UCC_CLS", "BASIC,HIER");
    SET("UCC_MODULES", "^TL_OFI");
    SET("UCC_LINK_TIMEOUT", "1.5");
    SET("UCC_STUCK_WARNING", "INF");
    SET("UCC_TL_UCP_ALLREDUCE_SRA_KN_PIPELINE", "FRAGSIZE=128K");
    if (TEST_RUN("localedef", "-i", "tr_TR", "-f", "ISO-8859-9", "./tr_TR").status != 0) {
        test_skip("localedef cannot make a Turkish locale: install the package locales");
    }
    const char *plain = printed(NULL);
    CHECK_SETTING(plain, "UCC_TL_SHM_TUNE=fanin:0-inf:@knomial#allreduce:@ring");
    CHECK_SETTING(plain, "UCC_LINK_TIMEOUT=1.5s");
    CHECK_SETTING(plain, "UCC_CL_BASIC_FRAGMENT_SIZE=128K");

    SET("LOCPATH", ".");
    CHECK(setlocale(LC_ALL, "tr_TR"));
    CHECK_STREQ(test_format("%c%.1f", tolower('I'), 0.5), "\xfd"
                                                          "0,5");
    CHECK_STREQ(printed(NULL), plain);
    CHECK_STREQ(test_stderr(), "");
}

TEST(variables, a_bad_value_leaves_the_more_general_one)
{
    use_probe();
    SET("UCC_PROBE_COUNT", "9");
    SET("UCC_TL_PROBE_PROBE_COUNT", "nine");
    CHECK_SETTING(printed(NULL), "UCC_TL_PROBE_PROBE_COUNT=9");
}

TEST(variables, an_old_job_script_is_quiet)
{
    static const char *const script[][2] = {
        {"UCC_HOME", "/opt/ucc"},
        {"UCC_CLS", "basic,hier,doca_urom"},
        {"UCC_TLS", "^sharp,mlx5,rccl,nccl"},
        {"UCC_MODULES", "^tl_sharp,ec_cuda"},
        {"UCC_CL_HIER_NODE_SBGP_TLS", "ucp"},
        {"UCC_CL_HIER_TUNE", "allreduce:0-4K:@rab#allreduce:4K-inf:@1#alltoallv:@node_split:inf"},
        {"UCC_TL_UCP_TUNE", "allgather:@sparbit#allreduce:cuda,rocm:@2#alltoallv:@hybrid"},
        {"UCC_TL_CUDA_TUNE", "allreduce:@nvls:inf"},
        {"UCC_TL_NCCL_TUNE", "allgatherv:@bcopy"},
        {"UCC_TL_NCCL_LAZY_INIT", "n"},
        {"UCC_TL_SHARP_DEVICES", "mlx5_0"},
        {"UCC_EC_CUDA_EXEC_NUM_WORKERS", "4"},
        {"UCC_MC_CPU_MPOOL_MAX_ELEMS", "8"},
        {"UCC_TL_UCP_NPOLLS", "10"},
        {"UCC_TL_UCP_ALLREDUCE_KN_RADIX", "0-128k:host:2,128k-inf:host:8"},
        {"UCC_TL_UCP_KN_RADIX", "0"},
        {"UCC_TL_UCP_BCAST_KN_RADIX", "8"},
        {"UCC_TL_UCP_BARRIER_KN_RADIX", "128"},
        {"UCC_TL_UCP_REDUCE_KN_RADIX", "3"},
        {"UCC_CL_BASIC_REDUCE_KN_RADIX", "5"},
        {"UCC_TL_UCP_ALLTOALL_PAIRWISE_NUM_POSTS", "6"},
        {"UCC_TL_UCP_ALLREDUCE_SRA_KN_PIPELINE", "thresh=1m:fragsize=128k:pdepth=3:ordered"},
        {"UCC_CL_HIER_ALLREDUCE_RAB_PIPELINE", "fragsize=2m:nfrags=2"},
        {"UCC_CL_HIER_BCAST_2STEP_PIPELINE", "n"},
        {"UCC_CHECK_ASYMMETRIC_DT", "y"},
        {"UCC_PROFILE_MODE", ""},
        {"UCC_COLL_TRACE", "POLL"},
        {"TORCH_UCC_BLOCKING_WAIT", "1"},
        {"TORCH_UCC_SHARED_COMM", "0"},
    };
    for (size_t i = 0; i < TEST_LENGTH(script); i++) {
        SET(script[i][0], script[i][1]);
    }
    const char *text = printed("TORCH");
    CHECK_STREQ(test_stderr(), "");
    CHECK_SETTING(text, "UCC_CHECK=y");
    CHECK_SETTING(text, "UCC_CL_BASIC_KN_RADIX=auto");
    CHECK_SETTING(text, "UCC_CL_BASIC_BCAST_KN_RADIX=8");
    CHECK_SETTING(text, "UCC_CL_BASIC_BARRIER_KN_RADIX=32");
    CHECK_SETTING(text, "UCC_CL_BASIC_REDUCE_KN_RADIX=5");
    CHECK_SETTING(text, "UCC_CL_BASIC_PAIRWISE_WINDOW=6");
    CHECK_SETTING(text, "UCC_CL_BASIC_FRAGMENT_SIZE=128K");
    CHECK_SETTING(text, "UCC_CL_BASIC_FRAGMENT_WINDOW=3");
    CHECK_SETTING(text, "UCC_CL_HIER_STAGE_SIZE=2M");
}

TEST(variables, renamed_ones_keep_their_old_names)
{
    SET("UCC_TL_SHM_CELL_SIZE", "32K");
    CHECK_SETTING(printed(NULL), "UCC_TL_SHM_BOUNCE_SIZE=32K");
    SET("OMPI_UCC_CELL_SIZE", "64K");
    CHECK_SETTING(printed("OMPI"), "UCC_TL_SHM_BOUNCE_SIZE=64K");

    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    ucc_context_config_h config;
    CHECK_OK(ucc_context_config_read(lib, NULL, &config));
    CHECK_OK(ucc_context_config_modify(config, "tl/shm", "CELL_SIZE", "128K"));
    CHECK_SETTING(printed_context(config, UCC_CONFIG_PRINT_CONFIG), "UCC_TL_SHM_BOUNCE_SIZE=128K");
    ucc_context_config_release(config);
    CHECK_OK(ucc_finalize(lib));
    CHECK_STREQ(test_stderr(), "");
}

#if HAVE_INIH
TEST(variables, keepalive_keeps_its_old_name_in_a_file)
{
    static const char *const transports[] = {"MPI", "OFI", "UCP"};
    const char *defaults = printed(NULL);
    SET("UCC_CONFIG_FILE", "ucc.conf");
    for (size_t i = 0; i < TEST_LENGTH(transports); i++) {
        if (!strstr(defaults, test_format("UCC_TL_%s_KEEPALIVE=y", transports[i]))) {
            continue; /* not built */
        }
        const char *off = test_format("\nUCC_TL_%s_KEEPALIVE=n\n", transports[i]);
        test_write_file("ucc.conf", "UCC_LIFELINE=n\n");
        CHECK_CONTAINS(printed(NULL), off);
        test_write_file("ucc.conf", test_format("UCC_TL_%s_LIFELINE=n\n", transports[i]));
        CHECK_CONTAINS(printed(NULL), off);
    }
    CHECK_STREQ(test_stderr(), "");
}
#endif

TEST(variables, limits)
{
    ucc_lib_config_h config;
    SET("UCC_NET_DEVICES", test_format("%65537s", ""));
    CHECK_OK(ucc_lib_config_read(NULL, NULL, &config)); /* blanks around a value do not count */
    ucc_lib_config_release(config);
    SET("UCC_NET_DEVICES", test_format("%065537d", 0));
    CHECK_STATUS(ucc_lib_config_read(NULL, NULL, &config), UCC_ERR_INVALID_PARAM);
    check_one_warning("UCC_NET_DEVICES is longer than the limit of 65536 bytes");
    unsetenv("UCC_NET_DEVICES");
    for (int i = 0; i <= 2048; i++) {
        SET(test_format("UCC_%d", i), "1");
    }
    CHECK_STATUS(ucc_lib_config_read(NULL, NULL, &config), UCC_ERR_INVALID_PARAM);
    check_one_warning("limit of 2048 settings");
}

TEST(modify, keys_and_components)
{
    use_probe();
    SET("UCC_TL_PROBE_PROBE_COUNT", "9");
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    ucc_context_config_h config;
    CHECK_OK(ucc_context_config_read(lib, NULL, &config));
    CHECK_OK(ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_EPS", "4"));
    CHECK_OK(ucc_context_config_modify(config, NULL, "NODE_LOCAL_ID", "0"));
    CHECK_OK(ucc_context_config_modify(config, NULL, "WAIT", "sleep"));
    CHECK_OK(ucc_context_config_modify(config, "all", "TLS", "shm"));
    CHECK_OK(ucc_context_config_modify(config, "cl/basic,tl/shm", "TUNE", "bcast:0"));
    for (int i = 0; i < 5000; i++) {
        CHECK_OK(ucc_context_config_modify(config, "tl/probe", "PROBE_COUNT", i % 2 ? "5" : "6"));
    }
    CHECK_STREQ(test_stderr(), "");
    const char *text = printed_context(config, UCC_CONFIG_PRINT_CONFIG);
    CHECK_SETTING(text, "UCC_ESTIMATED_NUM_EPS=4");
    CHECK_SETTING(text, "UCC_WAIT=sleep");
    CHECK_SETTING(text, "UCC_CL_BASIC_TLS=shm");
    CHECK_SETTING(text, "UCC_CL_HIER_TLS=shm");
    CHECK_SETTING(text, "UCC_TL_SHM_TUNE=bcast:0");
    CHECK_SETTING(text, "UCC_TL_SELF_TUNE=");
    CHECK_SETTING(text, "UCC_TL_PROBE_PROBE_COUNT=5");

    static const struct {
        const char *component, *key, *value;
        ucc_status_t status;
    } refused[] = {
        {NULL, "WIAT", "poll", UCC_ERR_NOT_FOUND},
        {NULL, "WAIT", "spin", UCC_ERR_INVALID_PARAM},
        {NULL, "WAIT", NULL, UCC_ERR_INVALID_PARAM},
        {NULL, "STATS", "y", UCC_ERR_INVALID_PARAM},
        {"tl/sharp", "TUNE", "0", UCC_ERR_NOT_FOUND},
        {"shm", "TUNE", "0", UCC_ERR_INVALID_PARAM},
        {"", "TUNE", "0", UCC_ERR_INVALID_PARAM},
        {"tl/shm,", "TUNE", "0", UCC_ERR_INVALID_PARAM},
        {"tl/shm tl/self", "TUNE", "0", UCC_ERR_INVALID_PARAM},
        {"tl/probe,tl/shm", "PROBE_COUNT", "7", UCC_ERR_NOT_FOUND},
    };
    for (size_t i = 0; i < TEST_LENGTH(refused); i++) {
        test_note("refusal %zu", i);
        CHECK_STATUS(ucc_context_config_modify(config, refused[i].component, refused[i].key,
                                               refused[i].value),
                     refused[i].status);
        CHECK_STREQ(printed_context(config, UCC_CONFIG_PRINT_CONFIG), text);
    }
    CHECK_CONTAINS(test_stderr(), "did you mean UCC_WAIT?");
    ucc_context_config_release(config);
    CHECK_OK(ucc_finalize(lib));
}

TEST(modify, a_context_inherits_from_its_library_and_rereads_the_environment)
{
    ucc_lib_config_h lib_config;
    ucc_lib_h lib;
    ucc_context_config_h config;
    CHECK_OK(ucc_lib_config_read("OMPI", NULL, &lib_config));
    CHECK_OK(ucc_lib_config_modify(lib_config, "CLS", "basic"));
    CHECK_OK(ucc_lib_config_modify(lib_config, "TLS", "shm"));
    CHECK_OK(ucc_init(&(ucc_lib_params_t){0}, lib_config, &lib));
    ucc_lib_config_release(lib_config);
    SET("OMPI_UCC_WAIT", "sleep");
    CHECK_OK(ucc_context_config_read(lib, NULL, &config));
    const char *text = printed_context(config, UCC_CONFIG_PRINT_CONFIG);
    CHECK_SETTING(text, "UCC_WAIT=sleep");
    CHECK_SETTING(text, "UCC_CL_BASIC_TLS=shm");
    ucc_context_config_release(config);
    CHECK_OK(ucc_finalize(lib));
}

TEST(print, flags)
{
    use_probe();
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    ucc_context_config_h config;
    CHECK_OK(ucc_context_config_read(lib, NULL, &config));
    CHECK_STREQ(printed_context(config, 0), "\n");
    CHECK_STREQ(printed_context(config, UCC_CONFIG_PRINT_HEADER), "\n#\n# A title\n#\n\n");
    const char *plain = printed_context(config, UCC_CONFIG_PRINT_CONFIG);
    CHECK_LACKS(plain, "#");
    CHECK_LACKS(plain, "PROBE_LABEL");
    CHECK_CONTAINS(printed_context(config, UCC_CONFIG_PRINT_CONFIG | UCC_CONFIG_PRINT_DOC),
                   "# A count.\n#\n# syntax:    a whole number from 2 to 32\n# default:   "
                   "4\n#\nUCC_TL_PROBE_PROBE_COUNT=4\n");
    ucc_context_config_release(config);
    CHECK_OK(ucc_finalize(lib));
}

TEST(log, levels_by_component_and_a_file)
{
    use_probe();
    SET("UCC_TL_PROBE_LOG_LEVEL", "info");
    report(UCCX_REPORT_ENVIRONMENT);
    check_one_warning(test_format(":%d] ucc tl/probe info: probed\n", getpid()));
    SET("UCC_LOG_FILE", "log.%p.%s");
    report(UCCX_REPORT_ENVIRONMENT);
    CHECK_STREQ(test_stderr(), "");
    CHECK_CONTAINS(test_read_file(test_format("log.%d.%%s", getpid())), "probed\n");
    SET("UCC_LOG_FILE", "missing/log");
    report(UCCX_REPORT_ENVIRONMENT);
    const char *log = test_stderr();
    CHECK_CONTAINS(log, "cannot write to missing/log: No such file");
    CHECK_CONTAINS(log, "probed\n");
}

static void tune_by_rank(test_rank_t *self)
{
    const char *const *settings = self->arg;
    SET(settings[0], settings[1 + self->rank]);
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    ucc_context_h context = test_context_create(lib, &self->oob);
    test_team_destroy(context, test_team_from_oob(context, self->oob));
    CHECK_OK(ucc_context_destroy(context));
    CHECK_OK(ucc_finalize(lib));
}

TEST(variables, ranks_agree_whatever_the_spelling)
{
    static const char *spellings[][3] = {
        {"UCC_TLS", "shm,self", " SELF, shm,shm"},
        {"UCC_TL_SHM_TUNE", "allreduce:0-4k:@ring:inf", "INF : @Ring : 0-4096 : Allreduce#"},
        {"UCC_FRAGMENT_SIZE", "128K", "131072"},
    };
    for (size_t i = 0; i < TEST_LENGTH(spellings); i++) {
        CHECK_STREQ(test_spawn(&(test_job_t){.ranks = 2, .arg = spellings[i]}, tune_by_rank), "");
    }
}
