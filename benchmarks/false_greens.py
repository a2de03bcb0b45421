"""Build scripts from sound and faulty parts, run them, and count the wrong colours. The tests run it in short.

A script with a fault that nothing covers must not be green, and one without must be. It needs g++ and GoogleTest.
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.rigs.command import Dlm
from tests.rigs.evidence import gtest_program

GTEST = '"$DLM_SUITE/tests"'
KNOWN = {"reason": "T-1", "test": ["Basic.Fails", "known", "*test_known"]}
KNOWN_CRASH = {"reason": "T-2", "test": "Fatal.Crashes", "status": "crash"}


def _result(name: str, status: str) -> str:
    return f"""echo '{{"tests": [{{"name": "{name}", "status": "{status}"}}]}}' >result.json"""


def _junit(file: str, inner: str, counts: str = "") -> str:
    return f"""echo '<testsuite name="s" {counts}>{inner}</testsuite>' >{file}"""


SOUND = (
    "echo 'performance: 100 fps'",
    "seq 20000",
    "echo 'Hint: for best performance: 8 threads are advised'",
    "echo 'FAILED: 0'",
    "echo '3 passed, 1 skipped in 0.52s'",
    "sleep 600 >/dev/null 2>&1 &",
    f"{GTEST} --gtest_filter='Basic.P*'",
    _junit("sound.xml", '<testcase name="a"/><testcase name="b"><skipped/></testcase>', 'tests="2"'),
    "python3 -c 'import warnings; warnings.warn(\"deprecated\")'",
)
KNOWN_FAILURES = (
    f"{GTEST} --gtest_filter='Basic.Fails:Fatal.After'",
    f"{_result('known', 'fail')}; false",
    "echo 'FAILED test_a.py::test_known - assert 0'; echo '1 failed, 2 passed in 0.10s'; false",
)
# These show wherever they stand in a script.
REPORTED_FAULTS = (
    "echo 'performance: nanms decode'",
    "echo 'performance: None prefill'",
    "echo 'performance: 2.5 s step'",
    "echo 'performance: 3 MB step'",
    "echo 'FAILED: verify'",
    "echo 'FAILED test_b.py::test_new - assert 0'",
    "echo '4 failed, 2 passed in 0.10s'",
    "echo '==7==ERROR: AddressSanitizer: heap-use-after-free on address 0x602'",
    _junit("timeout.xml", '<testcase name="c" status="timeout"/>'),
    _junit("odd.xml", '<testcase name="c" status="exploded"/>'),
    _junit("short.xml", '<testcase name="c"/>', 'tests="500"'),
    "mkdir -p .build; " + _junit(".build/junit.xml", "<testcase name='d'><failure/></testcase>".replace("'", '"'))
    + "; ln -sfn .build reports",
    f"{GTEST} --gtest_filter='BrokenSetUp.*'",
    f"{GTEST} --gtest_filter='Fatal.Exits'",
)  # fmt: skip
# These show as the script's last command.
FAULTY_ENDS = (
    "exit 23",
    "exit 66",
    "no-such-command",
    "kill -SEGV $$",
    "timeout 0.01 sleep 5",
    "python3 -c 'import nosuch'",
    "python3 -c 'raise RuntimeError(\"HIP error\")' 2>&1 | cat",
    "(sleep 0.1; echo 'FAILED: late') &",
)
FILTERS = (
    "",
    "",
    "exec > >(tee run.log) 2>&1",
    "exec > >(sleep 0.1; cat) 2>&1",
    "exec > >(cat | sed -u 's/^/12:00:00 /') 2>&1",
)
FIRST_TRY_CRASHES = '[ -e "$DLM_SUITE/tries/$DLM_MODEL" ] || { : >"$DLM_SUITE/tries/$DLM_MODEL"; kill -ABRT $$; }'


@dataclass
class Case:
    lines: list[str]
    entry: dict = field(default_factory=dict)
    has_fault: bool = False
    crashes_once: bool = False

    def misjudged_as(self, job: dict) -> str:
        is_green = job["status"] in ("pass", "xfail", "xpass")
        if self.has_fault:
            return "false green" if is_green else ""
        if not is_green:
            return "false red"
        return "unmarked crash" if self.crashes_once and not job["flaky"] else ""


def drawn_case(draw: random.Random) -> Case:
    case = Case(draw.sample(SOUND, draw.randint(0, 3)), {"limits": {"step": {"max": 20, "unit": "ms"}}})
    cover = draw.choice(("none", "xfail", "xfail", "exclusion", "known crash"))
    if cover == "known crash":
        case.lines.append(GTEST)
        case.entry |= {"xfail": KNOWN_CRASH, "env": {"GTEST_FILTER": "Fatal.Crashes:Fatal.After"}}
    elif cover != "none":
        case.lines.append(draw.choice(KNOWN_FAILURES))
        case.entry |= {"xfail": KNOWN} if cover == "xfail" else {"exclude_tests": KNOWN["test"]}
    draw.shuffle(case.lines)

    fault = draw.choice(("none", "none", "none", "reported", "reported", "end", "end", "no metric", "no cover"))
    case.has_fault = fault != "none" and (fault, cover) != ("no cover", "none")
    if fault == "no cover":
        case.entry |= {"exclude_tests": [], "xfail": {"reason": "T-3", "test": draw.choice(([], "Other.*"))}}
    elif fault == "reported":
        case.lines.insert(draw.randint(0, len(case.lines)), draw.choice(REPORTED_FAULTS))
    elif fault == "end":
        case.lines.append(draw.choice(FAULTY_ENDS))
    first = [draw.choice(FILTERS), _junit("first.xml", '<testcase name="first"/>')]
    if fault != "no metric":
        first.append("echo 'performance: 0.01 s step'")
    case.crashes_once = draw.random() < 0.15
    case.lines = [FIRST_TRY_CRASHES if case.crashes_once else "", *first, *case.lines]
    return case


def misjudged(folder: Path, seed: int, count: int, *release: str) -> tuple[list[str], list[Case]]:
    """Run so many scripts, and describe each that gets the wrong colour."""
    draw, dlm = random.Random(seed), Dlm(folder)
    cases = [drawn_case(draw) for _ in range(count)]
    shutil.copy(gtest_program(), folder / "tests")
    (folder / "tries").mkdir()
    entries = []
    for number, case in enumerate(cases):
        dlm.write(f"{number}.sh", "\n".join(case.lines) + "\n")
        entries.append({"name": f"s{number}", "script": f"{number}.sh", **case.entry})
    defaults = {"network": "host", "mounts": [f"{folder}/tries:/dlm/suite/tries:rw"]}
    dlm.write("models.yaml", json.dumps({"defaults": defaults, "models": entries}))

    jobs = dlm("run", *release, "--retries", "1", "--jobs", "2", "--format", "json").jobs

    wrong = [
        f"{how}: {job['status']} ({job['reason']}), {case.entry}\n" + "\n".join(filter(None, case.lines))
        for case, job in zip(cases, jobs, strict=True)
        if (how := case.misjudged_as(job))
    ]
    return wrong, cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scripts", type=int, default=1000)
    parser.add_argument("--image", help="an image with bash and python3; default: the host")
    options = parser.parse_args()
    release = ("--image", options.image) if options.image else ()
    with tempfile.TemporaryDirectory() as folder:
        wrong, cases = misjudged(Path(folder), options.seed, options.scripts, *release)
    print(*wrong, sep="\n\n")
    faulty = sum(case.has_fault for case in cases)
    counts = {how: sum(text.startswith(how) for text in wrong) for how in ("false green", "false red", "unmarked")}
    print(f"{faulty} faulty and {len(cases) - faulty} sound scripts: {counts}")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
