"""`dlm list`: the entries of a suite, the jobs that they add up to, and what they would download."""

from __future__ import annotations

import argparse
import json
import os
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from runner.assets.sources import Download, downloads_of
from runner.cli import selection
from runner.cli.requests import run_request
from runner.kinds.registry import kind_of
from runner.records import SCHEMA
from runner.releases.verification import verification_text, weakest_verification
from runner.runs.selection import jobs_of_entries
from runner.specs.base import Setting, setting_text
from runner.specs.job import Job
from runner.specs.release import Release
from runner.suite.contents import Entry, Suite
from runner.suite.loading import load_suite
from runner.suite.rules import rules_of
from runner.suite.selecting import EVERYTHING, select
from runner.support import outlet
from runner.support.progress import printable
from runner.support.secrets import masked
from runner.support.units import count_text, size_text

_WIDTH = 100


@dataclass(frozen=True)
class _Listed:
    entry: Entry
    jobs: list[Job]
    downloads: list[Download]

    @property
    def kind(self) -> str:
        return rules_of(self.entry.job).label(self.entry.job)

    @property
    def matrix(self) -> dict[str, list[Setting]]:
        matrix: dict[str, list[Setting]] = defaultdict(list)
        for key, value in dict.fromkeys(point for job in self.jobs for point in job.variant.items()):
            matrix[key].append(value)
        return matrix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    selection.add_selection_options(parser)
    parser.add_argument("--format", choices=("table", "json"), default="table", help="default: table")
    parser.epilog = "Without --tags, every entry is listed. `dlm run --dry-run` shows each job's command."


def main(options: argparse.Namespace) -> int:
    suite = load_suite(options.models)
    entries = select(suite.entries, options.tags or [EVERYTHING], options.exclude)
    jobs = jobs_of_entries(suite, entries, run_request(options)).jobs
    by_model = defaultdict(list)
    for job in jobs:
        by_model[job.model].append(job)
    by_name = {entry.name: entry for entry in entries}
    known: dict[bytes, list[Download]] = {}
    listed = [_Listed(entry, by_model[name], _downloads(by_model[name][0], known)) for name, entry in by_name.items()]
    if options.format == "json":
        outlet.show(masked(json.dumps(_as_json(suite, listed, jobs), indent=1)))
    else:
        outlet.show(printable(masked("\n".join(_as_lines(suite, listed, jobs)))))
    return 0


def _downloads(job: Job, known: dict[bytes, list[Download]]) -> list[Download]:
    """What the job would download. Entries often share a source, so `known` keeps each one's answer."""
    by_name = {}
    for source in kind_of(job).sources(job):
        key = msgspec.json.encode(source)
        if key not in known:
            known[key] = downloads_of(source)
        by_name.update({download.name: download for download in known[key]})
    return list(by_name.values())


def _as_json(suite: Suite, listed: list[_Listed], jobs: list[Job]) -> dict[str, object]:
    models = [
        {
            "name": one.entry.name,
            "kind": one.kind,
            "description": one.entry.description,
            "tags": one.entry.job.tags,
            "matrix": one.matrix,
            "downloads": [{"name": d.name, "size_bytes": d.size_bytes, "cached": d.cached} for d in one.downloads],
        }
        for one in listed
    ]
    planned = [
        {
            "id": job.id,
            "model": job.model,
            "release": job.release.name,
            "variant": job.variant,
            "executor": job.executor,
            "gpus": job.gpus,
            "timeout_s": job.timeout_s,
            "skip_reason": job.skip_reason,
        }
        for job in jobs
    ]
    return {
        "schema": SCHEMA,
        "suite": str(suite.path),
        "default_tags": suite.default_tags,
        "models": models,
        "releases": [
            {
                "name": release.name,
                "rocm": release.rocm,
                "archs": release.archs,
                "verification": weakest_verification(release) if is_image else None,
            }
            for release, is_image in _releases(jobs)
        ],
        "jobs": planned,
    }


def _as_lines(suite: Suite, listed: list[_Listed], jobs: list[Job]) -> Iterator[str]:
    name_width = min(40, max(len("model"), *(len(one.entry.name) for one in listed)))
    heading = f"{'model':{name_width}}  kind    jobs  "
    yield f"{heading}tags"
    for one in listed:
        tags = ", ".join(one.entry.job.tags)
        yield f"{one.entry.name:{name_width}}  {one.kind:6}  {len(one.jobs):4}  {tags}".rstrip()
        for detail in _details(one):
            yield from textwrap.wrap(
                detail, _WIDTH, initial_indent="    ", subsequent_indent="      ", break_on_hyphens=False
            )
    releases = ", ".join(dict.fromkeys(job.release.name for job in jobs))
    shown_path = min(str(suite.path), os.path.relpath(suite.path), key=len)
    counts = f"{count_text(len(listed), 'entry', 'entries')}, {count_text(len(jobs), 'job')}"
    yield f"\n{counts} on {releases} ({shown_path})"
    for release, is_image in _releases(jobs):
        if is_image and (mark := verification_text(release)):
            yield f"{release.name}: {mark}"
    wanted = {download.name: download for one in listed for download in one.downloads if not download.cached}
    if wanted:
        known_bytes = sum(download.size_bytes or 0 for download in wanted.values())
        unknown = sum(download.size_bytes is None for download in wanted.values())
        sizes = [size_text(known_bytes)] if known_bytes else []
        if unknown:
            sizes.append(f"{unknown} of unknown size")
        yield f"{count_text(len(wanted), 'download')} still to make: {', and '.join(sizes)}"
    if suite.default_tags:
        yield f"`dlm run` without --tags runs: {', '.join(suite.default_tags)}"


def _releases(jobs: list[Job]) -> list[tuple[Release, bool]]:
    """Each release once, and whether it runs as an image: only then are its addresses used."""
    return list({job.release.name: (job.release, job.in_container) for job in jobs}.values())


def _details(one: _Listed) -> Iterator[str]:
    if one.entry.description:
        yield one.entry.description
    if one.matrix:
        axes = (f"{key}={','.join(map(setting_text, values))}" for key, values in one.matrix.items())
        yield f"matrix: {' '.join(axes)}"
    for download in one.downloads:
        facts = [size_text(download.size_bytes)] if download.size_bytes else []
        if download.cached:
            facts.append("cached")
        yield f"download: {download.name}" + (f" ({', '.join(facts)})" if facts else "")
    for reason in dict.fromkeys(job.skip_reason for job in one.jobs if job.skip_reason):
        yield f"skipped: {reason}"
