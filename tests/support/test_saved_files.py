"""Files whose syntax is ASCII, in the encodings that editors save them in."""

import pytest

from runner.errors import SetupError
from runner.releases.context import context_files
from runner.releases.dockerfile import Dockerfile

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_dockerfile_and_its_ignore_list(tmp_path, encoding):
    (tmp_path / "Dockerfile").write_text("FROM a\nCOPY café /", encoding=encoding)
    (tmp_path / ".dockerignore").write_text("café\r\n", encoding=encoding)
    (tmp_path / "café").touch()

    assert Dockerfile.from_file(tmp_path / "Dockerfile").sources() == ["café"]
    assert list(context_files(tmp_path, ["."])) == [".dockerignore", "Dockerfile"]


def test_a_dockerfile_that_is_no_text_says_so(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM a\n", encoding="utf-16-le")
    with pytest.raises(SetupError, match="no byte order mark"):
        Dockerfile.from_file(tmp_path / "Dockerfile")


def test_a_result_file_in_windows_1252_is_an_error_that_says_so(dlm):
    (dlm.folder / "saved.json").write_text('{"metrics": {"café": 1}}', encoding="cp1252")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    dlm.write("s.sh", 'cp "$DLM_SUITE/saved.json" result.json')

    job = dlm("run", "--format", "json").job

    assert (job["status"], "it is not UTF-8" in job["reason"]) == ("error", True)


@pytest.mark.parametrize(("encoding", "json_encoding"), [("utf-16", "utf-16"), ("cp1252", "utf-8")])
def test_an_exclusion_list_and_a_result_file(dlm, encoding, json_encoding):
    results = '{"tests": [{"name": "café", "status": "fail"}, {"name": "b", "status": "pass"}]}'
    (dlm.folder / "list.txt").write_text("café\r\n", encoding=encoding)
    (dlm.folder / "saved.json").write_text(results, encoding=json_encoding)
    dlm.write("models.yaml", 'models: [{name: m, script: s.sh, exclude_tests: ["@list.txt"]}]')
    dlm.write("s.sh", 'cp "$DLM_SUITE/saved.json" result.json')

    job = dlm("run", "--format", "json").job

    assert [(test["name"], test["status"]) for test in job["tests"]] == [("café", "skipped"), ("b", "pass")]
