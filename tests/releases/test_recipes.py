"""Reading Dockerfiles and contexts, and the tag that follows. No engine is needed."""

import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.compat.adapters.unused import parse_pip_config
from runner.errors import SetupError
from runner.releases.contents import parse_contents
from runner.releases.dockerfile import Dockerfile
from runner.releases.instrumenting import instrument
from runner.releases.network import NetworkSettings
from runner.releases.recipes import recipe_of
from runner.specs.release import Release

STAGES = """\
# CONTEXT {'gpu_vendor': 'AMD'}
ARG REGISTRY
arg VERSION="6.0"
ARG BASE=${REGISTRY:+$REGISTRY/}rocm:${VERSION:-5.7}
FROM --platform=linux/amd64 $BASE \\
    # a comment between continued lines
    AS Build
COPY --chown=1 a "b c" /to/
FROM build
COPY --from=0 /x /x
COPY --from=tools:1 /y /y
ADD ["https://example.invalid/z", "d*", "/to/"]
"""


def parsed(text):
    return Dockerfile.from_text(text, "Dockerfile")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_bases_and_sources_are_read(tmp_path, encoding, newline):
    (tmp_path / "Dockerfile").write_text(STAGES, encoding=encoding, newline=newline)
    dockerfile = Dockerfile.from_file(tmp_path / "Dockerfile")
    assert dockerfile.base_images({}) == ["rocm:6.0", "tools:1"]
    assert dockerfile.base_images({"REGISTRY": "lab", "VERSION": ""})[0] == "lab/rocm:5.7"
    assert dockerfile.sources() == ["a", "b c", "d*"]
    assert not dockerfile.needs_buildkit


@pytest.mark.parametrize(
    ("step", "needs_buildkit", "sources"),
    [
        ("RUN --mount=type=cache,target=/c true", True, []),
        ("RUN --mount=source=in,target=/in true", True, ["in"]),
        ("RUN <<END\nFROM not-an-image\nEND", True, []),
        ("COPY <<-'END' /file\nCOPY x /\n\tEND", True, []),
        ("RUN echo $((1 << 2)) 'a <<B c'", False, []),
        ("COPY ${WHAT} /", False, ["."]),
    ],
)
def test_what_needs_buildkit(step, needs_buildkit, sources):
    dockerfile = parsed(f"FROM a\n{step}\n")
    assert (dockerfile.needs_buildkit, dockerfile.sources(), dockerfile.base_images({})) == (
        needs_buildkit,
        sources,
        ["a"],
    )


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "Dockerfile: a Dockerfile starts"),
        ("# x\nRUN true", "Dockerfile:2: "),
        ("ARG B\nFROM $B", ":2: .* names no image"),
    ],
)
def test_a_dockerfile_without_a_base_is_refused_with_its_line(text, fault):
    with pytest.raises(SetupError, match=fault):
        parsed(text).base_images({})


_PIECES = [
    "\nFROM ",
    "\nRUN ",
    "\nCOPY ",
    "\nARG ",
    "\nSHELL ",
    "\\\n",
    "--from=",
    "--mount=",
    " <<A",
    "\nA\n",
    "${",
    "}",
]
_TEXTS = st.lists(st.sampled_from([*_PIECES, "$A", ":-", "=", " AS ", '["', '"]', "#"]) | st.text(max_size=4)).map(
    "".join
)


@given(_TEXTS)
def test_any_text_is_read_and_instrumented_or_refused(text):
    with suppress(SetupError):
        dockerfile = parsed(f"FROM a\n{text}")
        assert dockerfile.base_images({"A": "b"})[0] == "a"
        assert all(isinstance(source, str) for source in dockerfile.sources())
        result = instrument(
            dockerfile, NetworkSettings({}, {}, ""), {"TOKEN": "hunter22"}, stages={}, labels={}, base_variables=()
        )
        assert "hunter22" not in result.text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_a_secret_reaches_a_step_as_it_is(value):
    result = instrument(
        parsed('FROM a\nARG TOKEN\nRUN printf %s "$TOKEN$FTP_PROXY"'),
        NetworkSettings({}, {}, ""),
        {"TOKEN": value},
        stages={},
        labels={},
        base_variables=(),
    )
    step = parsed(result.text).of_kind("RUN")[0].text
    assert subprocess.check_output(["/bin/sh", "-c", step], env=result.private_args) == value.encode()


def test_a_secret_that_would_stay_in_the_image_is_refused():
    dockerfile = parsed("FROM a\nARG TOKEN\nENV HF=${TOKEN}")
    with pytest.raises(SetupError, match="Dockerfile:3: this would keep the secret TOKEN"):
        instrument(dockerfile, NetworkSettings({}, {}, ""), {"TOKEN": "x"}, stages={}, labels={}, base_variables=())


def test_the_tag_follows_what_the_build_can_read(dlm):
    dockerfile = dlm.write("Dockerfile", "FROM a\nARG A\nCOPY kept *.txt /\n")
    dlm.write(".dockerignore", "**/*.log\nkept/build\n!kept/build/wanted\n")
    dlm.write("kept/file", "1")

    def tag(**args):
        return recipe_of(Release("x", dockerfile=str(dockerfile), args=args)).tag

    seen = [tag()]
    for unread in (
        "other",
        "kept/a.log",
        "kept/build/b",
        "kept/dlm-results/c",
        "kept/r/20261225-070750-a141/plan.json",
    ):
        dlm.write(unread, "1")
    dockerfile.write_text(f"# a comment\n{dockerfile.read_text()}")
    assert tag() == tag(UNDECLARED="1") == tag(http_proxy="http://proxy") == seen[0]
    for change in (
        lambda: dlm.write("kept/file", "2"),
        lambda: (dlm.folder / "kept/file").chmod(0o755),
        lambda: (dlm.folder / "kept/file").rename(dlm.folder / "kept/renamed"),
        lambda: dlm.write(".hidden.txt", ""),
        lambda: dlm.write("kept/build/wanted", ""),
        lambda: (dlm.folder / "link.txt").symlink_to("other"),
        lambda: dlm.write("other", "2"),
        lambda: dockerfile.write_text(f"{dockerfile.read_text()}USER 1\n"),
    ):
        change()
        seen.append(tag())
    assert len({*seen, tag(A="1")}) == len(seen) + 1


def test_pip_settings_are_read_in_pips_own_order():
    listing = (
        ":env:.index-url='https://c'\nglobal.index-url='https://a'\nglobal.find-links='\\nx\\ny'\ndownload.retries='9'"
    )
    assert parse_pip_config(listing) == {"index-url": "https://c", "find-links": "x y"}


@given(st.text(), st.text())
def test_any_pip_setting_and_any_listing_is_read(value, noise):
    assert parse_pip_config(f"{noise}\n:env:.proxy={value!r}\n")["proxy"] == " ".join(value.split())
    assert parse_contents(f"rocm 6.0.2-115\n{noise}").packages["rocm"] == "6.0.2"


def test_an_images_listing_keeps_what_tells():
    listing = (
        "system migraphx 2.8\nsystem vim 9\nmetadata ml_dtypes-0.5.dist-info\nmetadata ml_dtypes-0.1.dist-info\ncuda \n"
    )
    contents = parse_contents(f"{listing}python 3.9.1\ncommand python\n")
    assert contents.packages == {"ml-dtypes": "0.5", "system:migraphx": "2.8", "python": "3.9.1"}
    assert contents.python == "python"
