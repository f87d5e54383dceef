// Hands the C tests to googletest.
#include "harness/internal.h"

#undef TEST
#include <gtest/gtest.h>

namespace
{

class Case : public testing::Test
{
  public:
    explicit Case(void (*body)()) : body_(body)
    {
    }

    void TestBody() override
    {
        char *text = nullptr;
        case_result_t result = case_run(body_, &text);
        std::string report = text;
        free(text);
        if (result == CASE_SKIPPED) {
            GTEST_SKIP() << report;
        }
        if (result == CASE_FAILED) {
            const testing::TestInfo *info = testing::UnitTest::GetInstance()->current_test_info();
            GTEST_FAIL_AT(info->file(), info->line()) << report;
        }
        if (getenv("TUTTI_TEST_VERBOSE")) {
            fputs(report.c_str(), stderr);
        }
    }

  private:
    void (*body_)();
};

} // namespace

void test_register(const char *group, const char *name, const char *file, int line, void (*body)())
{
    testing::RegisterTest(group, name, nullptr, nullptr, file, line,
                          [body]() -> Case * { return new Case(body); });
}

int main(int argc, char **argv)
{
    testing::InitGoogleTest(&argc, argv);
    int status = RUN_ALL_TESTS();
    const testing::UnitTest *all = testing::UnitTest::GetInstance();
    if (!testing::GTEST_FLAG(list_tests)) {
        printf("%d passed, %d failed, %d skipped\n", all->successful_test_count(),
               all->failed_test_count(), all->skipped_test_count());
    }
    return status;
}
