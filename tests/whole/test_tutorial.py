"""The tutorial works word for word in an empty folder, and the output that it shows is what dlm prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
VARYING = {
    "RUN": r"\d{8}-\d{6}-[0-9a-f]{4}",
    "TIME": r"\b\d[\d.,e-]* ?(us|ms|s)\b",
    "DIFF": r"\bdiff \d\S*",
}


def normalized(text):
    """Remove what differs between two runs: ids, measurements, and the column widths that follow from them."""
    text = " ".join(text.split())
    for name, pattern in VARYING.items():
        text = re.sub(pattern, name, text)
    return text


def assert_shown_in_order(shown, printed):
    rest = normalized(printed)
    for piece in re.split(r"\n|\.\.\.", shown):
        if wanted := normalized(piece):
            _, found, rest = rest.partition(wanted)
            assert found, f"the tutorial shows {piece.strip()!r}, but the command printed:\n{printed}"


def run_command(line, folder):
    """Run a line in a shell. It must exit 0, or as a comment such as `# exits 1` says."""
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
    stated = re.search(r"# exits (\d+)", line)
    assert result.returncode == (int(stated[1]) if stated else 0), result
    return result.stdout


@pytest.mark.slow
def test_the_tutorial_works_word_for_word(tmp_path):
    printed = ""
    for language, text in FENCE.findall(TUTORIAL.read_text()):
        if language == "sh":
            for line in text.splitlines():
                printed = run_command(line, tmp_path)
        elif language == "text":
            assert_shown_in_order(text, printed)
        else:
            file_name = text.splitlines()[0].removeprefix("# ")
            (tmp_path / file_name).write_text(text)

    assert "Pad 'padded' + AveragePool 'pooled'" in next(tmp_path.glob("dlm-results/*/explain/*/README.md")).read_text()
    assert (tmp_path / "report.html").exists()
