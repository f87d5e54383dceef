/* Each public header compiles on its own, as C and as C++, with strict warnings. */
#include "harness/harness.h"

static void compile(const char *compiler, const char *language, const char *standard)
{
    static const char *const headers[] = {"ucc.h", "ucc_def.h", "ucc_status.h", "ucc_version.h",
                                          "uccx.h"};
    for (size_t i = 0; i < TEST_LENGTH(headers); i++) {
        test_write_file("user", test_format("#include <ucc/api/%s>\n#include <ucc/api/%s>\n"
                                            "int main(void) { return 0; }\n",
                                            headers[i], headers[i]));
        test_output_t result = TEST_RUN(compiler, "-x", language, standard, "-Wall", "-Wextra",
                                        "-Wshadow", "-Wundef", "-pedantic", "-Werror",
                                        "-fsyntax-only", "-I", test_source_path("src"), "user");
        CHECKF(result.status == 0, "%s:\n%s", headers[i], result.err);
    }
}

TEST(headers, compile_alone_as_c)
{
    compile("cc", "c", "-std=c11");
}

TEST(headers, compile_alone_as_cxx)
{
    compile("c++", "c++", "-std=c++11");
}
