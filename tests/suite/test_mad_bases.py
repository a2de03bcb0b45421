from runner.kinds.mad.dockerfiles import on_base_of
from runner.specs.mad import MadBuild, MadSpec
from runner.specs.release import Release
from runner.support import run_memory


def test_a_base_without_the_framework_is_warned_of_once_in_each_run(tmp_path, capsys):
    (tmp_path / "Dockerfile").write_text("ARG BASE_DOCKER=lab/pytorch\nFROM $BASE_DOCKER\n")
    spec = MadSpec(str(tmp_path), build=MadBuild(str(tmp_path / "Dockerfile"), str(tmp_path)))
    chosen = Release("new", dockerfile="other", args={"BASE_IMAGE": "lab/plain"})
    for _run in range(2):
        with run_memory.scope():
            for _job in range(3):
                assert on_base_of(spec, chosen)[1].args == {"BASE_DOCKER": "lab/plain"}
        assert capsys.readouterr().err.count("new puts lab/plain in place of lab/pytorch") == 1
