"""Plan suites in the test's own process, and write MAD projects."""

import argparse
import base64
import json
import textwrap
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from runner.cli import selection
from runner.cli.requests import run_request
from runner.runs.selection import select_jobs
from runner.support import secrets

AMD_HEADER = "# CONTEXT {'gpu_vendor': 'AMD', 'guest_os': 'UBUNTU'}\n"


@pytest.fixture
def in_folder(tmp_path, monkeypatch):
    """Work in an empty folder, with none of the secrets that other tests have provided."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MODEL_DIR", raising=False)
    monkeypatch.setattr(secrets, "_values", {})
    monkeypatch.setattr(secrets, "_addresses", {})
    monkeypatch.setattr(secrets, "_hidden", set())
    return tmp_path


def request_of(*argv):
    parser = argparse.ArgumentParser()
    selection.add_selection_options(parser)
    return run_request(parser.parse_args(map(str, argv)))


def planned(*argv):
    """The jobs that these options select in the current folder."""
    return select_jobs(request_of(*argv)).jobs


def jobs_of(text, *argv):
    Path("models.yaml").write_text(textwrap.dedent(text).lstrip("\n"))
    return planned(*argv)


class MadProject:
    def __init__(self, folder, base="base:1"):
        self.folder = Path(folder)
        self.models = []
        self.write("docker/plain.ubuntu.amd.Dockerfile", f"{AMD_HEADER}ARG BASE_DOCKER={base}\nFROM $BASE_DOCKER\n")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = textwrap.dedent(content).lstrip("\n") if isinstance(content, str) else json.dumps(content, indent=2)
        path.write_text(text)
        return path

    def add(self, name, script="echo performance: 1 fps", **fields):
        folder = f"scripts/m{len(self.models)}"
        self.write(f"{folder}/run.sh", script)
        usual = {"dockerfile": "docker/plain", "scripts": f"{folder}/run.sh", "n_gpus": "1", "tags": [], "args": ""}
        self.models.append({"name": name, **usual, **fields})
        self.write("models.json", self.models)
        return self.folder / folder


@contextmanager
def serving_git(folder, user, password):
    """The address of the bare repositories in a folder, behind a password, on loopback."""
    expected = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == expected:
                super().do_GET()
                return
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
