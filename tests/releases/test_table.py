import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import UsageError
from runner.releases import table
from runner.releases.packages import version_key
from runner.releases.recipes import recipe_of
from runner.releases.runtime import check_executor, describe_release, planned_image
from runner.releases.table import builtin_releases, find_release
from runner.releases.verification import weakest_verification
from runner.specs.release import Release
from tests.rigs.suites import jobs_of, planned


@pytest.mark.parametrize(
    ("version", "base", "wheel"),
    [
        ("6.0", "22.04:6.0.2", "6.0.2/onnxruntime_rocm-inference-1.17.0"),
        ("6.1", "22.04:6.1", "6.1/onnxruntime_rocm-inference-1.17.0"),
        ("6.2", "22.04:6.2", "6.2/onnxruntime_rocm-1.18.0"),
        ("6.3", "22.04:6.3.1", "6.3.1/onnxruntime_rocm-1.19.0"),
        ("6.4", "22.04:6.4.1", "6.4.1/onnxruntime_rocm-1.21.0"),
        ("7.0", "24.04:7.0", "7.0/onnxruntime_rocm-1.22.1"),
        ("7.1", "24.04:7.1", "7.1/onnxruntime_migraphx-1.23.1"),
        ("7.2", "24.04:7.2", "7.2/onnxruntime_migraphx-1.23.2"),
    ],
)
def test_each_rocm_release_has_a_matching_base_and_wheel(version, base, wheel):
    release, source = (find_release(f"rocm-{version}{variant}", {}) for variant in ("", "-source"))
    assert release.args["BASE_IMAGE"] == source.args["BASE_IMAGE"] == f"rocm/dev-ubuntu-{base}-complete"
    assert f"/rocm-rel-{wheel}-{{python}}-{{python}}-" in release.args["WHEEL_URL"]
    assert ("rocm-ep" in release.provides) == ("rocm" in source.args["ORT_PROVIDERS"]) == (version < "7.1")
    assert set(source.provides) - set(release.provides) == {"ort-tests"}
    assert release.gpu == source.gpu == "amd"


ROCM_RELEASES = {name: release for name, release in builtin_releases().items() if name.startswith("rocm-")}


def test_the_table_reaches_todays_rocm():
    wanted = "7.0.1 7.0.2 7.1.1 7.2.2 7.2.3 7.2.4 7.13 7.14 10.0 10.1 10.2"
    assert {f"rocm-{version}" for version in wanted.split()} <= ROCM_RELEASES.keys()
    meant = {"5.7": "5.7.1", "6.0": "6.0.2", "6.1": "6.1.0", "6.3": "6.3.1", "7.1": "7.1.0", "7.14": "7.14.1"}
    assert {name: ROCM_RELEASES[f"rocm-{name}"].rocm for name in meant} == meant


@pytest.mark.parametrize("release", ROCM_RELEASES.values(), ids=list(ROCM_RELEASES))
def test_a_rocm_release_agrees_with_itself(release):
    named = version_key(release.name)
    assert version_key(release.rocm)[: len(named)] == named
    assert ROCM_RELEASES[f"rocm-{release.rocm}"].archs == release.archs  # the name that a host's ROCm leads to
    in_base = re.search(r":(?:rocm)?([\d.]+)", release.args["BASE_IMAGE"])[1]
    assert release.rocm in (in_base, f"{in_base}.0")
    assert set(re.findall(r"(?:\+|%2B)rocm(\d+\.\d+\.\d+)", " ".join(release.args.values()))) <= {release.rocm}
    assert release.dockerfile.endswith("therock.Dockerfile") == (named >= (7, 13))
    assert "numpy==" not in release.args.get("REQUIREMENTS", "")


@pytest.mark.parametrize(
    ("arch", "first"),
    [
        ("gfx90a", "5.7"),
        ("gfx942", "5.7"),
        ("gfx1201", "6.3"),
        ("gfx950", "7.0"),
        ("gfx1103", "7.1"),
        ("gfx1036", "7.13"),
    ],
)
def test_an_architecture_is_in_every_release_from_its_first(arch, first):
    for release in ROCM_RELEASES.values():
        assert (arch in release.archs) == (version_key(release.rocm) >= version_key(first)), release.name


def test_every_address_has_a_mark_and_none_was_fetched():
    for release in builtin_releases().values():
        addresses = {
            name for name, value in release.args.items() if name in ("BASE_IMAGE", "ORT_REF") or "://" in value
        }
        assert release.verification.keys() == addresses - {"ORT_REPOSITORY", "ROCM_KEY_URL"}, release.name
        assert "verified" not in release.verification.values()


def test_the_manual_gives_each_rocm_release_with_its_mark():
    page = (Path(__file__).parents[2] / "docs/releases.md").read_text()
    rows = re.findall(r"^\| (`\d.*?) \|.*\| `([a-z-]+)` \|", page, re.MULTILINE)
    documented = {f"rocm-{name}": mark for names, mark in rows for name in re.findall("`(.*?)`", names)}
    assert documented == {name: weakest_verification(release) for name, release in ROCM_RELEASES.items()}


def test_the_user_sees_the_mark(dlm):
    mark = "not verified; BASE_IMAGE: seen only in third parties' files"
    assert f"rocm-10.1: {mark}\n" in dlm("list", "--rocm", "10.1").stdout
    assert mark in dlm("run", "--rocm", "10.1", "--dry-run").stdout
    listed = dlm("list", "--release", "rocm-7.13,migraphx-ref", "--format", "json").json["releases"]
    assert [(one["rocm"], one["verification"]) for one in listed] == [("7.13.0", "doubtful"), ("", None)]


def test_a_built_in_release_can_run_the_parity_test():
    (job,) = planned("--models", "builtin", "--tags", "onnxruntime-parity-gelu", "--rocm", "6.4-source-pytorch")
    assert job.skip_reason == ""
    assert "/torch-2" in job.release.args["REQUIREMENTS"]


@pytest.mark.usefixtures("in_folder")
@pytest.mark.parametrize(
    ("keys", "options", "env", "rocm", "archs"),
    [
        ("{}", [], {"DLM_IMAGE_MIRROR": "mirror.example"}, "6.0.2", ROCM_RELEASES["rocm-6.0"].archs),
        ("{}", ["--wheel-url", "https://lab.example/x.whl"], {}, "6.0.2", ROCM_RELEASES["rocm-6.0"].archs),
        ("{}", ["--base-image", "lab/new"], {}, "", ()),
        ("{}", ["--build-arg", "BASE_IMAGE=lab/new"], {}, "", ()),
        ("{}", [], {"DLM_BASE_IMAGE": "lab/new"}, "", ()),
        ("{args: {BASE_IMAGE: lab/new}}", [], {}, "", ()),
        ("{image: lab/new}", [], {}, "", ()),
        ("{archs: gfx1031}", [], {}, "6.0.2", ("gfx1031",)),
        ("{args: {BASE_IMAGE: lab/new}, rocm: 7.10, archs: [GFX950]}", [], {}, "7.10", ("gfx950",)),
    ],
)
def test_what_is_known_of_a_base_goes_with_it(monkeypatch, keys, options, env, rocm, archs):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    (job,) = jobs_of(f"releases: {{rocm-6.0: {keys}}}\nmodels: [{{name: a, script: a.sh}}]", "--rocm", "6.0", *options)
    assert (job.release.rocm, job.release.archs) == (rocm, archs)
    assert ("BASE_IMAGE" in job.release.verification) == (rocm == "6.0.2")


@pytest.mark.usefixtures("in_folder")
@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("defaults: {release: 7.10}", "there is no release 'rocm-7.10'"),
        ("releases: {rc: {image: a, rocm: latest}}", "'latest' is not a version of ROCm"),
        ("releases: {rc: {image: a, archs: MI300X}}", "'MI300X' is not a GPU architecture"),
    ],
)
def test_a_suites_versions_and_architectures_are_checked(text, fault):
    with pytest.raises(UsageError, match=fault):
        jobs_of(f"{text}\nmodels: [{{name: a, script: a.sh}}]")


def test_arguments_under_an_unknown_rocm_do_not_run_dlms_own_environment():
    release = find_release("rocm-10.3", {"rocm-10.3": Release("rocm-10.3", args={"BASE_IMAGE": "lab/rocm:10.3"})})
    with pytest.raises(UsageError, match="no built-in release has that name"):
        check_executor(release, release.default_executor)


@pytest.mark.usefixtures("in_folder")
@pytest.mark.parametrize(("unknown", "nearest"), [("5.6", "6.0"), ("6.4.5", "6.4"), ("7.12", "7.13"), ("11.0", "10.2")])
def test_the_remedy_for_an_unknown_rocm_leaves_nothing_of_another(unknown, nearest):
    with pytest.raises(UsageError) as refusal:
        planned("--rocm", unknown)
    as_image, as_build = (options.split() for options in re.findall("`(.*?)`", refusal.value.remedy))
    assert planned(*as_image)[0].release == Release("REF", image="REF", gpu="amd")
    recipe = recipe_of(
        planned(*("https://lab.example/x.whl" if word == "URL" else word for word in as_build))[0].release
    )
    assert (recipe.release.name, recipe.bases, recipe.unused_args) == (f"rocm-{nearest}", ("REF",), [])
    assert (recipe.release.verification, recipe.release.archs) == ({}, ())


def test_rocm_5_7_is_built_from_source():
    assert find_release("rocm-5.7", {}).dockerfile.endswith("rocm-source.Dockerfile")


def test_every_built_in_dockerfile_takes_its_arguments():
    for release in builtin_releases().values():
        recipe = recipe_of(release)
        assert recipe.unused_args == []
        assert recipe.bases == (recipe.args["BASE_IMAGE"],)


@pytest.mark.parametrize(
    ("name", "pip", "python"),
    [
        ("ort-1.9.0", ("onnxruntime==1.9.0", "numpy<2"), "3.9"),
        ("ort-1.16.3", ("onnxruntime==1.16.3", "numpy<2"), "3.11"),
        ("ort-1.18.1", ("onnxruntime==1.18.1", "numpy<2"), "3.12"),
        ("ort-1.19.0", ("onnxruntime==1.19.0",), "3.12"),
    ],
)
def test_every_onnxruntime_version_is_a_release(name, pip, python):
    release = find_release(name, {})
    assert (release.pip, release.default_executor) == (pip, "local")
    assert recipe_of(release).bases == (f"python:{python}-slim-bookworm",)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("rocm6.0", "'rocm-6.0'"),
        ("ROCm-6.0", "'rocm-6.0'"),
        ("6.0", "'rocm-6.0'"),
        ("rocm-6.10", "The table has ROCm 5.7, 6.0, 6.1"),
        ("rocm-7.10", "7.1, 7.2, 7.13, 7.14, 10.0, 10.1, 10.2. For another"),
        ("7.10", "`--rocm 7.13 --base-image REF"),
        ("10.1", "'rocm-10.1'"),
        ("rocm-7.2.9", "of 7.2 it has 7.2.0, 7.2.1, 7.2.2, 7.2.3, 7.2.4"),
        ("rocm-7.14-source", "The table has 5.7-source, 6.0-source"),
        ("1.20", "'ort-1.20.0'"),
        ("ort-1.20", "'ort-1.20.0'"),
        ("onnxruntime-1.20.1", "'ort-1.20.1'"),
        ("nightyl", "'nightly'"),
    ],
)
def test_a_mistyped_release_gets_a_suggestion(name, remedy):
    with pytest.raises(UsageError, match=re.escape(remedy)):
        find_release(name, {"nightly": Release("nightly", image="nightly")})


@given(st.text() | st.from_regex(r"(ort|rocm)-\d+\.\d+(\.\d+)?", fullmatch=True))
def test_any_name_is_found_or_refused(name):
    try:
        release = find_release(name, {})
    except UsageError:
        assert name not in builtin_releases()
    else:
        assert release.name == name


@given(st.text())
def test_any_name_makes_a_valid_tag(name):
    tag = planned_image(Release(name, pip=("six",)))
    assert re.fullmatch(r"dlm(-[a-z0-9]+(\.[a-z0-9]+)*)*:[0-9a-f]{12}", tag)


def test_a_suite_adjusts_or_replaces_a_built_in_release():
    adjusted = find_release("rocm-6.0", {"rocm-6.0": Release("rocm-6.0", args={"BASE_IMAGE": "lab/rc5"})})
    assert (adjusted.args["BASE_IMAGE"], adjusted.gpu) == ("lab/rc5", "amd")
    assert "rocm-rel-6.0.2" in adjusted.args["WHEEL_URL"]
    own = Release("rocm-6.0", image="lab/rocm")
    assert find_release("rocm-6.0", {"rocm-6.0": own}) == own


def test_mirrors_need_no_suite(monkeypatch):
    monkeypatch.setenv("DLM_IMAGE_MIRROR", "mirror.example/hub/")
    monkeypatch.setenv("DLM_WHEEL_MIRROR", "https://mirror.example/amd/")
    args = find_release("rocm-6.2", {}).args
    assert args["BASE_IMAGE"] == "mirror.example/hub/rocm/dev-ubuntu-22.04:6.2-complete"
    assert args["WHEEL_URL"].startswith("https://mirror.example/amd/rocm-rel-6.2/")
    assert recipe_of(find_release("ort-1.20.1", {})).bases == ("mirror.example/hub/library/python:3.12-slim-bookworm",)
    for release in builtin_releases().values():
        wheels = re.findall(r"https://\S+", f"{release.args.get('WHEEL_URL')} {release.args.get('REQUIREMENTS')}")
        assert all(address.startswith("https://mirror.example/amd/") for address in wheels), release.name
    monkeypatch.setenv("DLM_BASE_IMAGE", "lab/base")
    monkeypatch.setenv("DLM_WHEEL_URL", "https://lab.example/x.whl")
    assert "on lab/base with https://lab.example/x.whl" in describe_release(find_release("rocm-6.2", {}), "docker")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("rc: {imgae: x}", "rc: there is no key 'imgae'. Did you mean 'image'"),
        ("rc: {image: x, args: {ROCM: 6.10}}", "put a number in quotes"),
        ("rc: {image: x, rocm: 7.10}", "put a number in quotes"),
        ("rc: [", "line 2"),
        ("", "Expected `object`"),
    ],
)
def test_a_badly_edited_table_is_refused(tmp_path, monkeypatch, text, fault):
    (tmp_path / "releases.yaml").write_text(f"{text}\n")
    monkeypatch.setattr(table, "bundled", lambda *_: tmp_path / "releases.yaml")
    with pytest.raises(UsageError, match=fault):
        table._table.__wrapped__()


@pytest.mark.parametrize(
    ("release", "executor"), [(Release("a", image="a"), "local"), (Release("b", python="b"), "docker")]
)
def test_a_release_never_runs_as_something_that_it_is_not(release, executor):
    with pytest.raises(UsageError, match=f"cannot run under --executor {executor}"):
        check_executor(release, executor)
