"""Find and read the reports that a script left in its folder. None of them is trusted."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.junit import JunitReader, NotJunit
from runner.kinds.script.evidence.result_json import read_result_json
from runner.support.files import UnsafeFile, open_untrusted, read_untrusted
from runner.support.units import size_text

OUT_IN_CONTAINER = "/dlm/out"
RESULT_JSON_BYTES = 16 << 20
ALL_JUNIT_BYTES = 512 << 20
MAX_ENTRIES = 200_000
DEEPEST_FOLDER = 8

_NAMED_LIKE_A_REPORT = re.compile(r"junit|test|result|report", re.IGNORECASE)
_FOLDER_OF_REPORTS = re.compile(r"^(?!.*(?:expect|golden|ref|baseline)).*(?:junit|report|result)", re.IGNORECASE)
_OTHERS_FOLDERS = ("site-packages", "node_modules")
_ANY_SIZE = 1 << 62


@dataclass(frozen=True)
class FailedReport:
    """A file that names failures which the output did not."""

    runner: str
    failures: int


def read_result_files(folder: Path, evidence: Evidence) -> list[FailedReport]:
    reports, known = [], len(evidence.failed_names)
    for runner in _read_each(folder, evidence):
        if failures := len(evidence.failed_names) - known:
            reports.append(FailedReport(runner, failures))
            known += failures
    return reports


def _read_each(folder: Path, evidence: Evidence) -> Iterator[str]:
    """Read file after file, and yield the name of each one's runner. It is empty where that is not known."""
    try:
        if (content := read_untrusted(folder, "result.json", limit_bytes=RESULT_JSON_BYTES)) is not None:
            read_result_json(content, evidence)
    except UnsafeFile as error:
        evidence.cannot_read(str(error))
    except ValueError as error:
        evidence.cannot_read(f"result.json cannot be used: {error}")
    yield ""
    reader, room_bytes = JunitReader(evidence), ALL_JUNIT_BYTES
    for name in _xml_files(folder, evidence):
        room_bytes -= _read_xml(folder, name, reader, evidence, room_bytes)
        yield reader.runner


def _read_xml(folder: Path, name: str, reader: JunitReader, evidence: Evidence, room_bytes: int) -> int:
    """Return the bytes read. A fault counts only in a file that is meant as a report, by its name or its start."""
    is_report, size = bool(_NAMED_LIKE_A_REPORT.search(Path(name).name)), 0
    try:
        with open_untrusted(folder, name, limit_bytes=_ANY_SIZE) as file:
            is_report |= b"<testsuite" in file.read(64 * 1024).replace(b"\0", b"")
            if is_report:
                if (size := file.seek(0, os.SEEK_END)) > room_bytes:
                    raise ValueError(f"the limit for all reports together is {size_text(ALL_JUNIT_BYTES)}")
                file.seek(0)
                reader.read(file)
    except NotJunit:
        return 0
    except (UnsafeFile, OSError, ValueError) as error:
        if is_report:
            evidence.cannot_read(str(error) if isinstance(error, UnsafeFile) else f"{name} cannot be used: {error}")
    return size if size <= room_bytes else 0


def _xml_files(folder: Path, evidence: Evidence) -> Iterator[str]:
    """Find XML files, the nearest first. Hidden folders and installed packages hold no reports, unless linked to."""
    waiting, known, seen = deque([""]), {""}, 0
    while waiting:
        prefix = waiting.popleft()
        files, folders, links = [], [], []
        try:
            with os.scandir(folder / prefix) as entries:
                for entry in entries:
                    seen += 1
                    if seen > MAX_ENTRIES:
                        evidence.cannot_read(
                            f"the folder holds over {MAX_ENTRIES:,} files, too many to find reports in"
                        )
                        return
                    is_xml = entry.name.lower().endswith(".xml")
                    if entry.is_symlink() and not (is_xml and _NAMED_LIKE_A_REPORT.search(entry.name)):
                        links.append(prefix + entry.name)
                    elif entry.is_dir(follow_symlinks=False):
                        folders.append(entry.name)
                    elif is_xml:
                        files.append(prefix + entry.name)
        except OSError as error:
            evidence.note(f"the folder {prefix or '.'} was not searched for reports: {error.strerror}")
        own = [f"{prefix}{name}/" for name in folders if not name.startswith(".") and name not in _OTHERS_FOLDERS]
        linked = [target for link in links if (target := _target_of(folder, link, evidence))]
        deeper = own if prefix.count("/") < DEEPEST_FOLDER else []
        for name in (*sorted(files), *sorted(deeper), *sorted(linked)):
            if name in known:
                continue
            known.add(name)
            if name.endswith("/"):
                waiting.append(name)
            else:
                yield name


def _target_of(folder: Path, link: str, evidence: Evidence) -> str | None:
    """Return the folder or XML file of the job's own that a link leads to. What lies outside is never opened."""
    root, path = os.path.realpath(folder), Path(link)
    try:
        text = os.readlink(folder / link)
    except OSError:
        return None
    if text.startswith(f"{OUT_IN_CONTAINER}/"):
        text = root + text.removeprefix(OUT_IN_CONTAINER)
    target = Path(os.path.realpath(Path(root, path.parent, text)))
    is_xml = path.suffix.lower() == ".xml"
    if target.is_relative_to(root):
        name = str(target.relative_to(root))
        if os.path.isdir(target):
            return None if name == "." else f"{name}/"
        return name if is_xml else None
    if _FOLDER_OF_REPORTS.search(path.name) and not path.suffix:
        evidence.cannot_read(f"{link} is a link that leads out of the job's folder; copy the reports into $DLM_OUT")
    elif is_xml or (not path.suffix and not os.path.isfile(target) and not path.name.startswith(".")):
        evidence.note(f"the link {link} leads out of the job's folder, and was not searched for reports")
    return None
