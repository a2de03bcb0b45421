"""pip's settings hold whichever program installs. Every index here is on loopback or on disk."""

import json
import os
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from runner.errors import SetupError
from runner.support import installing
from runner.support.environments import python_with
from runner.support.pip_settings import pip_env, pip_settings
from runner.support.uv_install import NeedsPip, uv_install
from tests.rigs.needs import need_program
from tests.rigs.rocm import file_server, private_certificate, write_wheel

# `pip config list` of a recent pip shows every file's values, and not which one wins.
ASK_PIP = """
import json, sys
from pip._internal.cli.parser import ConfigOptionParser
sys.prefix = sys.argv[1]
parser = ConfigOptionParser(name="install")
parser.config.load()
print(json.dumps(dict(parser._get_ordered_configuration_items())))
"""


@pytest.fixture(autouse=True)
def _no_settings(tmp_path, monkeypatch, empty_cache):
    for name in list(os.environ):
        if name.startswith(("PIP_", "SSL_", "XDG_")) or name.upper().endswith(("_PROXY", "_CA_BUNDLE", "NETRC")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    monkeypatch.setenv("PIP_RETRIES", "0")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder with an authority, `private.pem`, and what it signed: `server.pem`, and `client.pem` with its key."""
    folder = tmp_path_factory.mktemp("keys")
    private_certificate(folder)
    for name in ("server", "client"):
        command = [need_program("openssl"), "req", "-x509", "-CA", "private.pem", "-CAkey", "private.key", "-nodes"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        subprocess.run([*command, "-keyout", f"{name}.key", "-out", f"{name}.pem"], cwd=folder, check=True)
    with (folder / "client.pem").open("a") as file:
        file.write((folder / "client.key").read_text())
    return folder


def publish(index, version, *, project="gadget", metadata=""):
    path = Path(index, project, f"{project}-{version}-py3-none-any.whl").absolute()
    write_wheel(path, project, version, {"gadget.py": f"# {project} {version}\n"}, metadata)
    links = "".join(f'<a href="{wheel.name}">{wheel.name}</a>' for wheel in path.parent.glob("*.whl"))
    path.with_name("index.html").write_text(f"<!DOCTYPE html>{links}")
    return path


def save(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))


def installed(*requirements):
    """The version of gadget in a new environment, and who installed it."""
    (info,) = python_with(requirements, timeout_s=120).parent.parent.glob("lib/*/site-packages/gadget-*.dist-info")
    return info.stem.removeprefix("gadget-"), (info / "INSTALLER").read_text().strip()


def test_a_mirror_in_pip_conf_with_a_login_and_a_private_authority(keys, monkeypatch, capsys, empty_cache):
    publish("index", "1.0")
    publish("decoy", "9.0")
    commands, run = [], installing.run_process
    monkeypatch.setattr(installing, "run_process", lambda argv, **more: commands.append(argv) or run(argv, **more))
    with file_server("index", certificate=keys / "server.pem", login="me:hunter@22") as mirror:
        address = mirror.url.replace("//", "//me:hunter%4022@")
        text = f"; from IT\n[global]\nindex_url: {address}\ntimeout = 7.5\n\n[install]\nCERT = {keys}/private.pem\n"
        save(".config/pip/pip.conf", text.replace("\n", "\r\n"))
        monkeypatch.delenv("PIP_CONFIG_FILE")
        monkeypatch.delenv("PIP_INDEX_URL")
        with file_server("decoy") as decoy:
            for place in ("uv.toml", ".config/uv/uv.toml"):
                save(place, f'[[index]]\nurl = "{decoy.url}"\n')
            monkeypatch.setenv("UV_INDEX", decoy.url)
            assert installed("gadget") == ("1.0", "uv")
            assert installed(f"gadget @ {address}/gadget/gadget-1.0-py3-none-any.whl") == ("1.0", "uv")
    assert decoy.requests == []
    assert commands
    assert "hunter" not in f"{commands}{capsys.readouterr()}"
    assert not [path for path in empty_cache.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()]


@pytest.mark.parametrize("variable", ["PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_an_authority_in_a_variable_with_netrc_and_a_client_certificate(keys, monkeypatch, variable):
    publish("index", "1.0")
    save(".netrc", "machine 127.0.0.1 login me password hunter22\n")
    with file_server("index", certificate=keys / "server.pem", login="me:hunter22") as mirror:
        mirror.socket.context.load_verify_locations(keys / "private.pem")
        mirror.socket.context.verify_mode = ssl.CERT_REQUIRED
        monkeypatch.setenv("PIP_INDEX_URL", mirror.url)
        monkeypatch.setenv("PIP_CLIENT_CERT", str(keys / "client.pem"))
        monkeypatch.setenv(variable, str(keys / "private.pem"))
        assert installed("gadget") == ("1.0", "uv")


def test_an_unknown_authority_is_refused_unless_the_host_is_trusted(keys, monkeypatch):
    publish("index", "1.0")
    with file_server("index", certificate=keys / "server.pem") as mirror:
        monkeypatch.setenv("PIP_INDEX_URL", mirror.url)
        with pytest.raises(SetupError, match=r"(?s)does not answer.*certificate"):
            installed("gadget")
        assert mirror.requests == []
        monkeypatch.setenv("PIP_TRUSTED_HOST", mirror.url.removeprefix("https://"))
        assert installed("gadget") == ("1.0", "uv")


def test_pip_installs_where_uv_fails(keys, monkeypatch, capsys):
    publish("index", "1.0")
    with file_server("index", certificate=keys / "private.pem") as mirror:
        monkeypatch.setenv("PIP_INDEX_URL", mirror.url)
        monkeypatch.setenv("PIP_CERT", str(keys / "private.pem"))
        assert installed("gadget") == ("1.0", "pip")
    assert "using pip for gadget: uv exited with status 2: invalid peer certificate" in capsys.readouterr().err


def test_pips_proxy_is_used(monkeypatch):
    with file_server("index") as mirror, file_server(".") as proxy:
        publish(mirror.url.replace("//", "/"), "1.0")  # where the proxy looks for a whole address
        monkeypatch.setenv("PIP_INDEX_URL", mirror.url)
        monkeypatch.setenv("PIP_PROXY", proxy.url)
        assert installed("gadget") == ("1.0", "uv")
    assert mirror.requests == []


def test_the_best_version_of_all_sources_wins(monkeypatch):
    for index, version in (("index", "2.0"), ("extra", "1.0"), ("extra", "3.0rc1"), ("other", "0.5")):
        publish(index, version)
    write_wheel(Path("my, wheels/gadget-4.0-py3-none-any.whl"), "gadget", "4.0", {})
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "extra")
    monkeypatch.setenv("PIP_FIND_LINKS", "missing")
    assert installed("gadget") == ("2.0", "uv")
    assert installed("--pre  # for now", "gadget") == ("3.0rc1", "uv")
    assert installed("-i other", "gadget") == ("0.5", "uv")
    assert installed("--find-links='my, wheels'", "gadget") == ("4.0", "uv")
    save("pins.txt", "# pinned\r\ngadget<2\r\n", "utf-8-sig")
    monkeypatch.setenv("PIP_CONSTRAINT", "pins.txt")
    monkeypatch.setenv("DLM_CACHE", "my cache")
    assert installed("gadget") == ("1.0", "uv")


def test_no_index_is_asked_under_no_index(monkeypatch):
    write_wheel(Path("wheels/gadget-1.0-py3-none-any.whl"), "gadget", "1.0", {})
    with file_server(".") as mirror:
        monkeypatch.setenv("PIP_INDEX_URL", mirror.url)
        monkeypatch.setenv("PIP_NO_INDEX", "yes")
        assert installed(f"--extra-index-url {mirror.url}", "-f wheels", "gadget") == ("1.0", "uv")
    assert mirror.requests == []


def test_packages_that_overwrite_each_other_are_left_to_pip(capsys):
    publish("index", "1.0")
    publish("index", "1.0", project="twin")
    assert installed("gadget", "twin") == ("1.0", "pip")
    assert "gadget and twin both have gadget.py" in capsys.readouterr().err


def test_an_upper_bound_on_python_holds():
    publish("index", "1.0")
    publish("index", "2.0", metadata="Requires-Python: >=3.6,<3.9\n")
    assert installed("gadget")[0] == "1.0"


@pytest.mark.parametrize(
    ("line", "settings", "reason"),
    [
        ("gadget", {"prefer-binary": "true"}, "`prefer-binary`"),
        ("gadget", {"of-a-later-pip": "1"}, "`of-a-later-pip`"),
        ("gadget", {"keyring-provider": "import"}, "`keyring-provider`"),
        ("gadget", {"trusted-host": "*"}, "`trusted-host`"),
        ("gadget", {"index-url": "http://mirror.invalid:81", "trusted-host": "mirror.invalid:80"}, "neither https"),
        ("gadget", {"constraint": "options.txt"}, "has options"),
        ("gadget", {"cert": "missing.pem"}, "cannot be read"),
        ("gadget", {"timeout": "soon"}, "not a number"),
        ("-rhunter22.txt", {}, "`-r`"),
        ("gadget==1.0 --hash=sha256:00", {}, "options of its own"),
    ],
)
def test_what_uv_would_take_differently_is_left_to_pip(tmp_path, line, settings, reason):
    save("options.txt", "--no-index\n")
    with pytest.raises(NeedsPip, match=reason):
        uv_install([line], settings, tmp_path)


def test_the_settings_are_those_that_pip_reads(tmp_path, monkeypatch):
    places = ["shared/pip/pip.conf", ".pip/pip.conf", ".config/pip/pip.conf", "own/pip.conf", "named.conf"]
    for rank, place in enumerate(places):
        contested = "".join(f"Key_{later} = {place}\n" for later in range(rank, len(places)))
        save(place, f"[install]\nboth = {place}\n[global]\nboth = x\n{contested}[download]\nother = x\n")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "shared"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "own"))

    def of_pip(env, prefix):
        found = json.loads(subprocess.check_output([sys.executable, "-c", ASK_PIP, prefix], env=env))
        return {name: value for name, value in found.items() if name != "config-file"}

    for named in ("absent.conf", "named.conf"):
        monkeypatch.setenv("PIP_CONFIG_FILE", named)
        assert pip_settings() == of_pip(os.environ, sys.prefix)
    assert pip_settings()["both"] == "named.conf"
    assert pip_settings() == of_pip(pip_env(), "elsewhere")


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("[global]\n", "utf-8-sig", "line 1 of"),
        ("[global]\n", "utf-16", "not .* text"),
        ("[a]\nb\n", "ascii", "line 2"),
    ],
)
def test_a_pip_conf_that_pip_cannot_read_stops_the_installation(monkeypatch, text, encoding, cause):
    save("pip.conf", text, encoding)
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    with pytest.raises(SetupError, match=cause):
        installed("gadget")
