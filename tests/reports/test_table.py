import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.cells import cell_len

from runner.analysis.changes import Comparison, Side
from runner.analysis.comparison import compare_releases, compare_runs
from runner.records import CaseResult, Gpu, Metric, OutputResult, Status
from runner.reports import table
from tests.rigs.reports import (
    HOSTILE_NAMES,
    cases,
    latency,
    model_row,
    nights,
    run_of,
    script_row,
    series_of,
    two_releases,
    unlaunched_row,
)

names = st.one_of(st.sampled_from(HOSTILE_NAMES), st.text(min_size=1, max_size=60))


def printed(run, comparisons=()):
    return table.without_colour(table.render_run(run, comparisons))


def line_of(text, start):
    return " ".join(next(line for line in text.splitlines() if line.strip().startswith(start)).split())


def assert_fits(text):
    for line in text.splitlines():
        assert cell_len(line) <= 100 or line.lstrip().startswith("log: "), line
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text)


def test_a_row_has_its_status_accuracy_latency_and_device():
    on_gpu = {"software": {"engine": "ort", "provider": "MIGraphXExecutionProvider"}, "gpus": (Gpu(2, "amd"),)}
    text = printed(
        run_of(
            model_row("conv", variant={"batch": 4}, **on_gpu),
            model_row(
                "bert", metrics={"f1": Metric(78.12, "%", "higher")}, software={"engine": "migraphx", "target": "ref"}
            ),
            script_row(
                "unit", tests=cases(passed=3, skipped=1), metrics={"steps_per_second": Metric(20.0, "", "higher")}
            ),
        )
    )
    assert line_of(text, "conv") == "conv batch=4 pass diff 1.2e-06 1.90 ms MIGraphX gpu2 1.5s"
    assert line_of(text, "bert") == "bert pass f1 78.1% 1.90 ms migraphx ref 1.5s"
    assert line_of(text, "unit") == "unit pass 3/3 passed 20.0 steps/s CPU 1.5s"
    assert text.endswith("3 jobs: 3 pass\n")


def test_a_job_that_loaded_no_provider_is_not_filed_under_its_gpu():
    row = model_row("conv", "error", software={"engine": "ort"}, gpus=(Gpu(0, "amd"),))
    assert "gpu0" not in printed(run_of(row))


@given(st.lists(st.tuples(names, names, names), min_size=1, max_size=4), st.booleans())
def test_the_table_fits_100_columns_whatever_the_names(jobs, side_by_side):
    rows = [
        model_row(model, status, release=f"{release}{side}", variant={word: word}, reason=word * 9, notes=(word,))
        for model, release, word in jobs
        for side, status in enumerate(("pass", "inconclusive", "fail", "xpass") if side_by_side else ("inconclusive",))
    ]
    run = run_of(*rows, labels={jobs[0][0]: jobs[0][1]})
    comparisons = compare_releases(run, {})
    assert_fits(printed(run, comparisons))
    assert_fits(table.without_colour(table.render_comparisons(comparisons)))


def test_a_model_s_name_stays_whole_while_other_columns_can_give_way():
    name = "distilbert-base-squad-int8-qdq"
    wide = {"variant": {"batch": 16, "fast_math": False}, "software": {"provider": "MIGraphXExecutionProvider"}}
    rows = [model_row(name, "inconclusive", gpus=(Gpu(7, "amd"),), notes=("x",), **wide), model_row("other")]
    assert line_of(printed(run_of(*rows)), name).startswith(f"{name} batch=16 inconclusive")


def test_each_red_or_inconclusive_row_has_its_reason_and_log_below():
    rows = [
        script_row("quiet", "inconclusive", reason="it reported nothing", log="/logs/quiet.txt"),
        script_row("a", "error", reason="no image", log="/logs/a.txt"),
        script_row("b", "error", reason="no image", log="/logs/b.txt"),
        script_row("fine", log="/logs/fine.txt"),
    ]
    text = printed(run_of(*rows))
    assert "error  2 jobs\n  no image\n  a on local\n    log: /logs/a.txt\n  b on local\n    log: /logs/b.txt" in text
    assert "inconclusive  quiet on local\n  it reported nothing\n  log: /logs/quiet.txt" in text
    assert "fine.txt" not in text
    assert text.endswith("To find the cause: dlm explain --run 20261225-051411-ab12\n")


def test_a_run_outside_the_usual_folder_is_named_by_its_path():
    text = printed(run_of(script_row("a", "fail"), unlaunched_row("b", "cancelled"), folder="/my results/r1"))
    assert "dlm run --resume '/my results/r1'\n" in text
    assert text.endswith("dlm explain --run '/my results/r1'\n")


def test_each_note_stands_once():
    same = "the reference is the same build"
    rows = [model_row(name, notes=(same, *more)) for name, more in (("a", ["subset"]), ("b", []), ("c", ["subset"]))]
    text = printed(run_of(*rows, model_row("d", notes=(same,), warnings=("the GPU was busy",))))
    assert text.count(same) == text.count("subset") == 1
    assert f"All jobs: {same}\n[1] subset\n[2] warning: the GPU was busy\n" in text
    assert [line_of(text, f"{name} ").split()[-1] for name in "abcd"] == ["[1]", "1.5s", "[1]", "[2]"]


def test_warnings_that_differ_only_in_their_figures_stand_once():
    warned = {
        "a": "never settled: 14% faster",
        "b": "never settled: 39% slower",
        "c": "batch=1: busy",
        "d": "batch=1: hot",
    }
    text = printed(run_of(*(model_row(name, warnings=(warning,)) for name, warning in warned.items())))
    assert "[1] warning: never settled\n[2] warning: batch=1: busy\n[3] warning: batch=1: hot\n" in text


def test_only_a_notable_cpu_share_is_shown():
    def text_with(share):
        software = {"provider": "CUDAExecutionProvider"}
        return printed(run_of(model_row("a", metrics={"cpu_share": Metric(share)}, software=software)))

    assert "20% of the profiled time was spent on the CPU" in text_with(0.2)
    assert "cpu_share" not in text_with(0.01)


def test_an_xpass_gets_a_block_of_its_own():
    text = printed(run_of(model_row("old", "xpass", reason="TICKET-12")))
    assert "XPASS  1 known failure now passes; remove the xfail\n  old on local: TICKET-12" in text


def test_each_size_of_a_dynamic_batch_has_a_line():
    row = model_row(
        "dynamic",
        "fail",
        tests=(CaseResult("batch=1", Status.PASS), CaseResult("batch=4", Status.FAIL)),
        metrics={"latency_p50@1": latency(0.5), "latency_p50@4": latency(1.9)},
        outputs=(
            OutputResult("y", Status.PASS, case="batch=1", max_diff=0.0),
            OutputResult("y", Status.FAIL, case="batch=4", max_diff=3.0),
        ),
    )
    text = printed(run_of(row))
    assert line_of(text, "batch=1") == "batch=1 pass diff 0 0.500 ms"
    assert line_of(text, "batch=4") == "batch=4 fail diff 3.0 1.90 ms"


def test_many_failed_tests_are_shown_as_groups():
    tests = [CaseResult(f"Einsum.T{n}", Status.FAIL, f"MIOpen Error: no solver {n}") for n in range(90)]
    tests += [CaseResult(f"Pool.T{n}", Status.FAIL, f"differs by 0.{n}") for n in range(45)]
    text = printed(run_of(script_row("unit", "fail", tests=tuple(tests))))
    assert "90 tests: MIOpen error in Einsum\n    MIOpen Error: no solver 0" in text
    assert "45 tests: Pool\n    differs by 0.0" in text
    assert len(text.splitlines()) < 25


def test_check_shows_each_output_in_detail():
    output = OutputResult(
        "logits", Status.FAIL, "too far", "", 0.5, "[0, 3]", 0.25, 0.01, 0.9991, 1.0, "atol 1e-4", 0.6
    )
    row = model_row("model.onnx", "fail", outputs=(output,))
    text = " ".join(printed(run_of(row, command=("dlm", "check", "model.onnx"))).split())
    assert (
        "fail output logits too far max difference 0.500 at [0, 3] mismatches 25% RMS error 0.0100 cosine 0.999100 "
        "top-1 agreement 100% tolerance atol 1e-4 would pass at tolerance 0.6"
    ) in text
    assert "cosine" not in printed(run_of(row))


def test_releases_stand_side_by_side():
    text = printed(*two_releases())
    assert line_of(text, "model") == "model old (baseline, CPU) new (CPU)"
    assert re.search(r"^broken +pass .* fail .*\n +new failure$", text, re.MULTILINE)
    assert re.search(r"^ +\+20\.\d% regressed +\(\+1\d\.\d% to \+2\d\.\d%\)$", text, re.MULTILINE)
    assert "package numpy: 1.26.4 -> 2.1.0" in text
    assert "new against old: 1 new failure, 1 regression\nTo find the cause" in text


def test_side_by_side_a_job_names_its_device_only_where_it_is_unusual():
    def rows(release):
        for index, provider in enumerate(("MIGraphX", "MIGraphX", "CPU")):
            software = {"provider": f"{provider}ExecutionProvider"}
            yield model_row(f"m{index}", release=release, software=software, gpus=(Gpu(index, "amd"),))

    text = printed(run_of(*rows("a"), *rows("b")))
    assert line_of(text, "model") == "model a (baseline, MIGraphX gpu) b (MIGraphX gpu)"
    assert [line_of(text, f"m{index}").count("CPU") for index in range(3)] == [0, 0, 2]


def test_releases_that_do_not_fit_repeat_the_baseline():
    text = printed(run_of(*(model_row("conv", release=f"r{number}") for number in range(6))))
    assert [re.findall(r"r\d", line) for line in text.splitlines() if line.startswith("model")] == [
        ["r0", "r1", "r2"],
        ["r0", "r3", "r4"],
        ["r0", "r5"],
    ]


def test_a_comparison_lists_new_failures_first_and_folds_many_tests():
    before = run_of(script_row("unit", tests=cases(passed=100)), model_row("gone"), run="a")
    failed = tuple(replace(test, status=Status.FAIL) for test in cases(passed=100))
    comparison = compare_runs(before, run_of(script_row("unit", "fail", tests=failed), run="b"), {})
    text = table.without_colour(table.render_comparisons([comparison]))
    assert text.startswith("b against a: 1 new failure, 1 missing\n")
    assert text.index("new failure  unit   100 tests") < text.index("missing      gone")
    assert "unpaired" in text


def test_a_lost_baseline_does_not_read_as_no_change():
    lost = Comparison(Side("a", "a", ()), Side("b", "b", ()), False, (), baseline_lost=True)
    assert printed(run_of(model_row("conv")), [lost]).endswith("b against a: the baseline cannot be read\n")


def test_history_shows_trends_and_what_changed():
    runs = nights(40)
    history = [series_of("conv", runs, step_at=20), series_of("conv", runs, metric="load_time", headline=False)]
    text = table.without_colour(table.render_history(history))
    assert re.search(r"conv +latency_p50 +40 +2\.\d\d ms +[▁▂_]{10}[▇█^]{10} +\+20.0%", text)
    assert "From run 20260121-020000-aaaa (2026-01-21, build=b021) on lab1, gfx90a" in text
    assert "package onnxruntime: 1.19.2 -> 1.20.1" in text
    assert "load_time" not in text
    assert "Not shown: 1 other series" in text


def test_history_fits_whatever_the_names():
    runs = nights(12)
    history = [
        replace(series_of(name, runs, step_at=6, metric=name), release=name, unit=name) for name in HOSTILE_NAMES
    ]
    assert_fits(table.without_colour(table.render_history(history)))


@pytest.mark.parametrize("releases", [("local",), ("old", "mid", "new")])
def test_a_variant_wraps_between_its_settings_only(releases):
    variant = {"optimization": "extended", "provider_options.arena_size": 1048576.25, "batch": 128}
    name = "bert-large-uncased-whole-word-masking-finetuned-squad"
    rows = [model_row(name, release=one, variant=variant, rounds=5, p50=2**place) for place, one in enumerate(releases)]
    run = run_of(*rows)
    text = table.without_colour(table.render_run(run, compare_releases(run, {})))
    settings = {word.strip("[]") for word in text.split() if "=" in word or "1048" in word or "provider" in word}
    assert settings == {"optimization=extended", "provider_options.arena_size=1048576.25", "batch=128"}
    assert max(map(len, text.splitlines())) <= 100
