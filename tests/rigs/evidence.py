"""Judge a script's output and files without running one, and build a real GoogleTest program."""

import subprocess
from pathlib import Path

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.output import OutputReader
from runner.kinds.script.evidence.verdict import as_its_program_ended, judge_script
from runner.support.cache import cached_folder, content_key
from runner.support.processes import Ending
from tests.rigs.needs import need_program, unavailable

_GTEST_SOURCE = r"""
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <unistd.h>
#include <gtest/gtest.h>

TEST(Basic, Passes) { EXPECT_EQ(2, 1 + 1); }
TEST(Basic, PrintsNoNewline) { std::printf("no newline"); }
TEST(Basic, Fails) { EXPECT_EQ(3, 1 + 1) << "arithmetic is broken"; }
TEST(Basic, Skips) { GTEST_SKIP() << "needs two GPUs"; }
TEST(Basic, DISABLED_Never) { FAIL(); }
TEST(Fatal, Before) {}
TEST(Fatal, Crashes) { std::fprintf(stderr, "about to crash\n"); std::raise(SIGSEGV); }
TEST(Fatal, Exits) { std::exit(0); }
TEST(Fatal, Hangs) { std::fclose(std::fopen("hanging", "w")); for (;;) pause(); }
TEST(Fatal, After) {}

struct BrokenSetUp : testing::Test { static void SetUpTestSuite() { FAIL() << "no device"; } };
TEST_F(BrokenSetUp, Unreached) {}
struct CrashingSetUp : testing::Test { static void SetUpTestSuite() { std::abort(); } };
TEST_F(CrashingSetUp, Unreached) {}

struct Leaks : testing::Environment { void TearDown() override { if (std::getenv("LEAKS")) FAIL() << "global leak"; } };
static auto *leaks = testing::AddGlobalTestEnvironment(new Leaks);

static void call_library(int size) {
    std::fprintf(stderr, "MIOpen Error: /src/ocl/pooling.cpp:%d: No invoker was registered\n", size);
    throw std::runtime_error("kernel " + std::to_string(size) + " failed");
}
struct Einsum : testing::TestWithParam<int> {};
struct Pool : testing::TestWithParam<int> {};
struct Reduce : testing::TestWithParam<int> {};
TEST_P(Einsum, Runs) { call_library(GetParam()); }
TEST_P(Pool, Runs) { call_library(GetParam()); }
TEST_P(Reduce, Runs) { EXPECT_NEAR(GetParam() * 1.5, -1.0, 1e-3); }
INSTANTIATE_TEST_SUITE_P(Ops, Einsum, testing::Range(0, 60));
INSTANTIATE_TEST_SUITE_P(Ops, Pool, testing::Range(0, 45));
INSTANTIATE_TEST_SUITE_P(Ops, Reduce, testing::Range(0, 30));
"""


def gtest_program():
    compiler = need_program("g++")
    if not Path("/usr/include/gtest/gtest.h").exists():
        unavailable("libgtest-dev is not installed")

    def build(folder):
        (folder / "tests.cpp").write_text(_GTEST_SOURCE)
        libraries = ["-lgtest_main", "-lgtest", "-pthread"]
        subprocess.run([compiler, "tests.cpp", "-o", "tests", *libraries], cwd=folder, check=True)

    return cached_folder("test-programs", content_key(_GTEST_SOURCE), build) / "tests"


def judged(output="", *, folder=None, exit_code=0, by_line=False, specs=None, excluded=(), exit_code_only=False):
    reader, ending = OutputReader(Evidence(specs, excluded)), Ending(exit_code=exit_code)
    content = output if isinstance(output, bytes) else output.encode()
    for lines in content.splitlines(keepends=True) if by_line else [content]:
        reader.feed(lines)
    phase = reader.finish(as_its_program_ended(ending), folder)
    return judge_script(reader.evidence, ending, phase=phase, detail="", exit_code_only=exit_code_only)


def statuses(verdict):
    return {test.name: test.status.value for test in verdict.tests}
