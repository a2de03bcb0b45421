"""Stand-ins for what AMD serves: a base image with its own apt source, wheels, and a server for them."""

import base64
import io
import socketserver
import ssl
import subprocess
import sys
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from runner.support.cache import cached_folder, content_key
from tests.rigs.needs import need_program

# As in AMD's image, MIGraphX is not installed, and apt offers it.
_BASE = """
FROM {base}
RUN mkdir -p /opt/rocm/.info /srv/apt && echo 6.0.2-115 > /opt/rocm/.info/version && cd /srv/apt \\
    && for name in migraphx migraphx-dev half; do \\
        mkdir -p $name/DEBIAN \\
        && printf 'Package: %s\\nVersion: 2.8.0\\nArchitecture: all\\nMaintainer: x\\nDescription: x\\n' $name \\
            | tee $name/DEBIAN/control >> Packages \\
        && dpkg-deb --build $name \\
        && printf 'Filename: ./%s.deb\\nSize: %s\\nSHA256: %s\\n\\n' \\
            $name $(stat -c %s $name.deb) $(sha256sum $name.deb | cut -c-64) >> Packages; \\
    done && rm -f /etc/apt/sources.list.d/* && echo 'deb [trusted=yes] file:/srv/apt ./' > /etc/apt/sources.list
"""


def ensure_rocm_base(client, base_image):
    name = f"dlm-test-rocm:{content_key(_BASE, client.images.get(base_image).id)[:8]}"
    if not client.images.list(name):
        client.images.build(fileobj=io.BytesIO(_BASE.format(base=base_image).encode()), tag=name, forcerm=True, rm=True)
    return name


_WITH_GPG = """
FROM {base}
RUN apt-get update && apt-get install -y --no-install-recommends gpg gpg-agent && rm -rf /var/lib/apt/lists/*
"""
# As AMD's base will be one day: its apt source is signed, and its copy of the key, made in 2020, lasted a year.
# /srv/keys has that copy, the same key without an end, and a stranger's key.
_SIGNED_SOURCE = """
FROM {with_gpg}
COPY --from={rocm_base} /srv/apt /srv/apt
RUN mkdir -p /srv/keys && cd /srv/apt && export GNUPGHOME=$(mktemp -d) && gpg="gpg --batch --passphrase=" \\
    && $gpg --faked-system-time 20200101T000000 --quick-generate-key vendor rsa2048 sign 1y \\
    && $gpg --export vendor | tee /srv/keys/expired > /etc/apt/trusted.gpg \\
    && $gpg --quick-set-expire $($gpg --list-keys --with-colons | grep -m1 ^fpr | cut -d: -f10) 0 \\
    && $gpg --armor --export vendor > /srv/keys/renewed \\
    && $gpg --quick-generate-key stranger rsa2048 sign 0 && $gpg --armor --export stranger > /srv/keys/stranger \\
    && printf 'Date: Wed, 01 Jan 2020 00:00:00 UTC\\nSHA256:\\n %s %s Packages\\n' \\
        $(sha256sum Packages | cut -c-64) $(stat -c %s Packages) > /tmp/Release \\
    && $gpg -u vendor --clearsign < /tmp/Release > InRelease \\
    && $gpg -u stranger --clearsign < /tmp/Release > /srv/keys/strangers-InRelease \\
    && rm -rf $GNUPGHOME /etc/apt/sources.list.d/* && echo 'deb file:/srv/apt ./' > /etc/apt/sources.list
"""


def ensure_expired_rocm_base(client, base_image):
    """Like `ensure_rocm_base`, with gpg as in AMD's bases, and an apt source whose key has really expired."""
    with_gpg = _ensure_image(client, _WITH_GPG.format(base=base_image), base_image)
    steps = _SIGNED_SOURCE.format(with_gpg=with_gpg, rocm_base=ensure_rocm_base(client, base_image))
    return _ensure_image(client, steps, base_image)


def _ensure_image(client, steps, base_image):
    name = f"dlm-test-rocm:{content_key(steps, client.images.get(base_image).id)[:8]}"
    if not client.images.list(name):
        client.images.build(fileobj=io.BytesIO(steps.encode()), tag=name, forcerm=True, rm=True, network_mode="host")
    return name


def shared_library(folder, soname, *needed):
    """The path of an empty library, which the loader refuses unless it finds the `needed` ones by their sonames."""
    path = Path(folder, soname)
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-nostdlib", f"-Wl,-soname,{soname}", "-Wl,--no-as-needed", *needed]
    subprocess.run([need_program("gcc"), *options, "-x", "c", "/dev/null", "-o", path], check=True)
    return path


def rocm_wheel(folder, python):
    """The real CPU onnxruntime 1.17.0, under the project's name and the file name that AMD gave it for ROCm 6.0."""

    def download(into):
        options = ["--no-deps", "--only-binary=:all:", f"--python-version={python}", "--quiet", "--dest", into]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, "onnxruntime==1.17.0"], check=True)

    (original,) = cached_folder("wheels", f"onnxruntime-1.17.0-{python}", download).glob("*.whl")
    with zipfile.ZipFile(original) as archive:
        kept = (name for name in archive.namelist() if name.startswith(("onnxruntime/capi/", "onnxruntime/__init__")))
        files = {name: archive.read(name) for name in kept}
    tag = f"cp{python.replace('.', '')}"
    path = Path(folder, f"onnxruntime_rocm-inference-1.17.0-{tag}-{tag}-linux_x86_64.whl")
    return write_wheel(path, "onnxruntime_rocm", "1.17.0", files)


def write_wheel(path, project, version, files, metadata=""):
    info = f"{project}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**files, f"{info}/RECORD": "".join(f"{name},,\n" for name in files)}.items():
            archive.writestr(name, content)
    return path


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        login = self.server.login and f"Basic {base64.b64encode(self.server.login.encode()).decode()}"
        if login and self.headers.get("Authorization") != login:
            self.send_error(401)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


def file_server(folder, *, certificate=None, login=None):
    """On loopback. It has `.url` and `.requests`; with a `certificate` from `private_certificate`, it speaks TLS."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder))
    server.requests, server.login = [], login
    server.url = f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}"
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        server.socket = context.wrap_socket(server.socket, server_side=True)
    return _serving(server)


@contextmanager
def git_server(repository):
    """The address of a repository on loopback. Git's plain HTTP cannot serve the shallow fetch that a build makes."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            command = [
                "git",
                "daemon",
                "--inetd",
                "--export-all",
                "--log-destination=none",
                f"--base-path={repository}",
            ]
            subprocess.run(command, stdin=self.request, stdout=self.request, check=False)

    with _serving(socketserver.TCPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"git://127.0.0.1:{server.server_address[1]}/.git"


@contextmanager
def _serving(server):
    with server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def private_certificate(folder):
    """One for 127.0.0.1 that is its own authority."""
    path = Path(folder, "private.pem")
    subject = ["-subj", "/CN=stand-in", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", path.with_suffix(".key")]
    subprocess.run(
        [need_program("openssl"), "req", "-x509", *key, *subject, "-out", path], check=True, capture_output=True
    )
    return path


def everything_in(client, image):
    """All bytes of an image: its layers, settings and history."""
    saved = b"".join(client.api.get_image(image))
    with tarfile.open(fileobj=io.BytesIO(saved)) as archive:
        assert "manifest.json" in archive.getnames()
    return saved


def output_of(client, image, script, **options):
    container = client.containers.run(image, ["sh", "-c", script], detach=True, network_mode="host", **options)
    try:
        container.wait()
        return container.logs().decode()
    finally:
        container.remove(force=True)
