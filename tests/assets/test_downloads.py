import base64
import os
import random
import signal
import ssl
import subprocess
import sys

import pytest

from runner.assets import download, sources
from runner.assets.download import HttpError
from runner.assets.sources import Download, download_only, downloads_of, obtain
from runner.errors import SetupError
from runner.specs.sources import PathSource, UrlSource
from runner.support import run_memory
from tests.rigs.assets import FileServer, sha256
from tests.rigs.command import wait_until
from tests.rigs.needs import need_program

CONTENT = random.Random(0).randbytes(1 << 20)

# As the pipeline does, it fetches on a thread other than the one that signals reach.
FETCH = """
import sys
from concurrent.futures import ThreadPoolExecutor
from runner.assets.sources import obtain
from runner.specs.sources import UrlSource
from runner.support import stopping
stopping.catch_signals()
with ThreadPoolExecutor() as pool:
    print(pool.submit(obtain, UrlSource(*sys.argv[1:])).result())
"""


@pytest.fixture
def source(server):
    return UrlSource(server.add("/files/net.onnx", CONTENT), sha256(CONTENT), size_bytes=len(CONTENT))


def start_fetching(source):
    argv = [sys.executable, "-c", FETCH, source.url, source.sha256]
    env = {**os.environ, "DLM_DOWNLOAD_TIMEOUT": "0"}
    return subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def cached_files(cache):
    return list(cache.glob("downloads/*/*"))


def test_a_second_use_asks_no_server(server, source, capsys):
    path = obtain(source)
    assert (path.name, path.read_bytes()) == ("net.onnx", CONTENT)
    assert f"downloading {source.url}" in capsys.readouterr().err
    assert obtain(source) == path
    assert (len(server.asked), capsys.readouterr().err) == (1, "")


def test_listing_asks_no_server_and_makes_nothing(server, source, empty_cache):
    assert downloads_of(source) == [Download(source.url, len(CONTENT), cached=False)]
    assert not server.asked
    assert not empty_cache.exists()
    download_only(source)
    assert downloads_of(source) == [Download(source.url, len(CONTENT), cached=True)]


def test_a_wrong_checksum_names_both_and_keeps_nothing(source, empty_cache):
    with pytest.raises(SetupError, match=f"is {source.sha256}, not {'0' * 64}"):
        obtain(UrlSource(source.url, "0" * 64))
    assert not cached_files(empty_cache)


def test_a_cut_download_goes_on_where_it_stopped(server, source):
    server.faults = ["cut"] * 3
    assert obtain(source).read_bytes() == CONTENT
    assert server.asked[1].headers["Range"] == f"bytes={len(CONTENT) // 2}-"


def test_a_cut_download_starts_again_where_the_server_takes_no_ranges(server, source):
    server.faults, server.takes_ranges = ["cut"], False
    assert obtain(source).read_bytes() == CONTENT


def test_halves_of_two_versions_are_never_joined(server, source):
    server.faults = [lambda: server.add("/files/net.onnx", CONTENT[::-1])]
    assert obtain(UrlSource(source.url)).read_bytes() == CONTENT[::-1]


def test_a_download_that_is_always_cut_is_an_error_even_without_a_checksum(server, source, empty_cache):
    server.faults, server.takes_ranges = ["cut"] * download.MAX_TRIES, False
    with pytest.raises(SetupError, match="the connection was cut after 512 KiB of 1 MiB"):
        obtain(UrlSource(source.url))
    assert not cached_files(empty_cache)
    assert obtain(UrlSource(source.url)).read_bytes() == CONTENT


@pytest.mark.parametrize("fault", ["stall", "trickle"])
def test_a_stalled_download_ends(server, source, fault, monkeypatch):
    monkeypatch.setenv("DLM_DOWNLOAD_TIMEOUT", "200ms")
    server.faults, server.takes_ranges = [fault] * 20, False
    with pytest.raises(SetupError, match=r"stalled for 0\.2s"):
        obtain(source)


def test_a_busy_server_is_asked_again_and_a_missing_file_is_not(server, source):
    server.faults = [503, 429]
    assert obtain(source).read_bytes() == CONTENT
    with pytest.raises(SetupError, match="answered 404"):
        obtain(UrlSource(f"{server.url}/absent.onnx"))
    assert len(server.asked) == 4


def test_a_slow_failure_is_not_repeated_for_each_job(server, source, monkeypatch):
    monkeypatch.setattr(sources, "_COSTLY_FAILURE_S", 0)
    server.faults = [403]
    for _ in range(2):
        with pytest.raises(SetupError, match="answered 403"):
            obtain(source)
    assert len(server.asked) == 1
    with run_memory.scope():
        assert obtain(source).read_bytes() == CONTENT


def test_a_refusal_carries_its_status_also_when_it_is_remembered(server, monkeypatch):
    monkeypatch.setattr(sources, "_COSTLY_FAILURE_S", 0)
    for _ in range(2):
        with pytest.raises(HttpError) as refusal:
            obtain(UrlSource(f"{server.url}/absent.onnx"))
        assert refusal.value.status == 404


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(CONTENT[:-1] + bytes([CONTENT[-1] ^ 1])),
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
        lambda path: path.with_name(".complete.json").write_text("{"),
    ],
    ids=["one bit", "emptied", "removed", "manifest"],
)
def test_a_damaged_entry_is_fetched_again(server, source, damage, capsys):
    damage(obtain(source))
    assert not downloads_of(source)[0].cached
    assert obtain(source).read_bytes() == CONTENT
    assert len(server.asked) == 2
    assert "is damaged" in capsys.readouterr().err


def test_two_runs_share_one_download(server, source):
    server.faults = ["stall"]
    with start_fetching(source) as first:
        wait_until(lambda: server.asked)
        with start_fetching(source) as second:
            waiting = second.stderr.readline()
            server.release.set()
            paths = {first.communicate()[0].strip(), second.communicate()[0].strip()}
    assert "waiting for another run" in waiting
    assert paths == {str(obtain(source))}
    assert len(server.asked) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_stopped_in_a_stall_leaves_nothing_that_looks_whole(server, source, number):
    server.faults = ["stall"]
    with start_fetching(source) as process:
        wait_until(lambda: server.asked)
        process.send_signal(number)
        assert process.communicate()[0] == ""
    assert not downloads_of(source)[0].cached
    assert obtain(source).read_bytes() == CONTENT


def test_a_proxy_is_used_unless_the_host_is_exempt(server, source, monkeypatch):
    with FileServer() as proxy:
        proxy.add("/files/net.onnx", CONTENT)
        monkeypatch.setenv("http_proxy", proxy.url)
        obtain(source)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        obtain(UrlSource(source.url))
    assert [asked.path for asked in proxy.asked] == [source.url]
    assert len(server.asked) == 1


def test_a_private_authority_is_refused_until_it_is_named(server, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    identity = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([need_program("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", *identity], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with FileServer(tls) as secure:
        source = UrlSource(secure.add("/net.onnx", CONTENT))
        with pytest.raises(SetupError, match=r"not trusted .* REQUESTS_CA_BUNDLE"):
            obtain(source)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "absent.pem"))
        with pytest.raises(SetupError, match=r"cannot download .*absent\.pem"):
            obtain(source)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert obtain(source).read_bytes() == CONTENT


def test_credentials_in_an_address_are_sent_and_never_shown(server, source, capsys):
    signed = UrlSource(source.url.replace("://", "://me:hunter2@") + "?signature=hunter3", source.sha256)
    server.faults = [500] * download.MAX_TRIES
    with pytest.raises(SetupError) as failure:
        obtain(signed)
    assert "hunter" not in f"{failure.value} {capsys.readouterr()} {downloads_of(signed)} {obtain(signed)}"
    assert server.asked[-1].headers["Authorization"].startswith("Basic ")
    assert server.asked[-1].path.endswith("?signature=hunter3")


def test_a_server_that_has_gone_is_named(server):
    with FileServer() as gone:
        url = gone.add("/net.onnx?signature=hunter3", CONTENT)
    with pytest.raises(SetupError, match=r"net\.onnx: no connection to 127\.0\.0\.1 \(Connection refused\)"):
        obtain(UrlSource(url))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n<!DOCTYPE html><title>Sign in</title>", "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\n", "is a Git LFS pointer"),
        (b"", "is empty"),
    ],
)
@pytest.mark.parametrize("checksum", [None, "0" * 64])
def test_what_only_stands_for_the_file_is_named(server, content, cause, checksum):
    with pytest.raises(SetupError, match=cause):
        obtain(UrlSource(server.add("/net.onnx", content), checksum))


@pytest.mark.parametrize("url", ["http://", "http://[", "http://127.0.0.1:99999/net.onnx", "ftp://127.0.0.1/net.onnx"])
def test_a_malformed_address_is_an_error(server, url):
    with pytest.raises(SetupError, match="cannot download"):
        obtain(UrlSource(url))


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/a b $(c).onnx", "a b $(c).onnx"),
        ("/", "download"),
        ("/.complete.json", "download"),
        ("/" + "n" * 300, "download"),
    ],
)
def test_any_address_gives_a_usable_file_name(server, path, name):
    assert obtain(UrlSource(server.add(path, CONTENT))).name == name


def test_a_path_is_checked_and_used_where_it_lies(tmp_path):
    file = tmp_path / "net.onnx"
    with pytest.raises(SetupError, match=r"net\.onnx does not exist"):
        obtain(PathSource(str(file)))
    file.write_bytes(CONTENT)
    assert obtain(PathSource(str(file), sha256(CONTENT).upper())) == file
    file.write_bytes(CONTENT[::-1])
    with pytest.raises(SetupError, match=f"not {sha256(CONTENT)}"):
        obtain(PathSource(str(file), sha256(CONTENT)))


def test_a_pipe_or_a_broken_link_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("gone.onnx")
    with pytest.raises(SetupError, match="neither a file nor a folder"):
        obtain(PathSource(str(tmp_path / "pipe")))
    with pytest.raises(SetupError, match=r"is a link to gone\.onnx"):
        obtain(PathSource(str(tmp_path / "link")))


def test_the_password_of_an_address_is_sent_and_not_stored(dlm, server, empty_cache):
    url = server.add("/words.txt", b"some words").replace("://", "://me:hunter2@")
    dlm.write(
        "models.yaml", f"models: [{{name: m, script: s.sh, exit_code_only: true, files: {{F: {{url: '{url}'}}}}}}]"
    )
    dlm.write("s.sh", 'grep -q words "$F"')

    result = dlm("run", "--format", "json")

    assert result.job["status"] == "pass"
    assert server.asked[-1].headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    stored = b"".join(path.read_bytes() for path in (dlm.folder / "dlm-results").rglob("*.json"))
    assert "hunter2" not in result.stdout + result.stderr + stored.decode()
