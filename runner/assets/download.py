"""Fetch one address into one file: whole, verified, and resumed where the connection breaks."""

from __future__ import annotations

import os
import queue
import re
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import urlsplit

from runner import __version__
from runner.errors import SetupError
from runner.support import progress, secrets, stopping
from runner.support.cache import file_sha256
from runner.support.units import duration_text, parse_duration, size_text

if TYPE_CHECKING:
    from requests import PreparedRequest, Response

DEFAULT_STALL_TIMEOUT_S = 30.0
"""The longest wait for an answer, or for the next block."""
MAX_TRIES = 4
"""A download is given up after this many tries in a row that get no further than an earlier one."""
_FIRST_PAUSE_S = 0.5
_BLOCK_BYTES = 1 << 16
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_LFS_POINTER = b"version https://git-lfs."


@dataclass(frozen=True)
class DownloadRequest:
    url: str
    name: str
    """What messages call the file."""
    sha256: str | None = None
    token: str | None = field(default=None, repr=False)
    remedies: dict[int, str] = field(default_factory=dict)
    """What to tell the user, by HTTP status."""
    timeout_variables: tuple[str, ...] = ("DLM_DOWNLOAD_TIMEOUT",)


@dataclass(frozen=True)
class Receipt:
    """What a hub says about the file that it sends."""

    commit: str | None = None
    sha256: str | None = None


class HttpError(SetupError):
    """A server refused a request with a status that another try would not change."""

    def __init__(self, cause: str, remedy: str = "", *, status: int) -> None:
        super().__init__(cause, remedy)
        self.status = status


class _Broken(Exception):
    """A failure that another try may get past."""


class _NetworkFault(Exception):
    """Keeps what went wrong in the exchange apart from a full disk: both can be an `OSError`."""


def download(request: DownloadRequest, target: Path) -> Receipt:
    """Fetch and verify one file. Raises `SetupError`, and `OSError` where the file cannot be written."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with progress.activity(f"downloading {request.name}") as activity, target.open("wb") as file:
        transfer = _Transfer(request, file, activity)
        transfer.finish()
    verify(request, target, request.sha256 or transfer.receipt.sha256)
    return transfer.receipt


def shown(url: str) -> str:
    """Remove the parts of an address that can hold credentials."""
    return secrets.without_login(re.split(r"[?#]", url, maxsplit=1)[0])


class _Transfer:
    def __init__(self, request: DownloadRequest, file: BinaryIO, activity: progress.Activity) -> None:
        self.receipt = Receipt()
        self._request = request
        self._file = file
        self._activity = activity
        self._total_bytes: int | None = None
        self._version: str | None = None
        self._stall_timeout_s = _stall_timeout_s(request.timeout_variables)

    def finish(self) -> None:
        tries, furthest = 0, 0
        while True:
            try:
                return self._try_once()
            except _Broken as broken:
                tries = 1 if self._file.tell() > furthest else tries + 1
                furthest = max(furthest, self._file.tell())
                if tries == MAX_TRIES:
                    cause = f"cannot download {self._request.name}: {broken} ({tries} tries)"
                    raise SetupError(cause, "Check the address, the network and any proxy, then run again.") from None
                self._activity.update(f"{broken}; trying again")
                stopping.sleep(_FIRST_PAUSE_S * 2 ** (tries - 1))

    def _try_once(self) -> None:
        try:
            with closing(_interruptible(self._exchange(), self._stall_timeout_s)) as parts:
                for part in parts:
                    if isinstance(part, bytes):
                        self._write(part)
                    else:
                        self._begin(part)
        except _NetworkFault as fault:
            raise self._failure(fault.args[0]) from None
        if self._total_bytes not in (None, self._file.tell()):
            raise _Broken(f"the connection was cut after {self._so_far()}")

    def _exchange(self) -> Iterator[Response | bytes]:
        import requests

        headers = {"User-Agent": f"dlm/{__version__}", "Accept-Encoding": "identity"}
        # Without a version or a checksum, nothing would show that the two halves belong together.
        if self._file.tell() and (self._version or self._request.sha256):
            headers["Range"] = f"bytes={self._file.tell()}-"
            if self._version:
                headers["If-Range"] = self._version
        auth = self._sign if self._request.token else None
        timeout_s = self._stall_timeout_s or None
        with requests.get(self._request.url, headers=headers, auth=auth, stream=True, timeout=timeout_s) as response:
            yield response
            yield from response.iter_content(_BLOCK_BYTES)

    def _sign(self, request: PreparedRequest) -> PreparedRequest:
        # requests drops this header where a redirect leaves the host.
        request.headers["Authorization"] = f"Bearer {self._request.token}"
        return request

    def _begin(self, response: Response) -> None:
        status, headers = response.status_code, response.headers
        continues = status == 206 and headers.get("Content-Range", "").startswith(f"bytes {self._file.tell()}-")
        if status in _TRANSIENT_STATUSES:
            raise _Broken(f"the server answered {status} {response.reason}")
        if not continues:
            self._file.seek(0)
            self._file.truncate()
        if status in (206, 416) and not continues:
            raise _Broken("the server did not send the part that was asked for")
        if status not in (200, 206):
            cause = f"cannot download {self._request.name}: the server answered {status} {response.reason}"
            raise HttpError(cause, self._request.remedies.get(status, "Check the address."), status=status)
        is_encoded = headers.get("Content-Encoding", "identity") != "identity"
        length = headers.get("Content-Length", "")
        self._total_bytes = self._file.tell() + int(length) if length.isdecimal() and not is_encoded else None
        if not continues:
            tag = headers.get("ETag", "")
            self._version = tag if tag.startswith('"') and not is_encoded else None
            self.receipt = _receipt_of(response)

    def _write(self, block: bytes) -> None:
        self._file.write(block)
        self._activity.update(self._so_far())

    def _so_far(self) -> str:
        return size_text(self._file.tell()) + (f" of {size_text(self._total_bytes)}" if self._total_bytes else "")

    def _failure(self, error: Exception) -> Exception:
        """Put a network error in dlm's own words, since those of requests quote the whole address."""
        from requests import exceptions

        root: BaseException = error
        while inner := root.__cause__ or root.__context__:
            root = inner
        detail = getattr(root, "strerror", None) or type(root).__name__
        cannot = f"cannot download {self._request.name}"
        if certificate_fault := getattr(root, "verify_message", None):
            remedy = "Behind a private certificate authority, set REQUESTS_CA_BUNDLE to its certificate file."
            return SetupError(f"{cannot}: the server's certificate is not trusted ({certificate_fault})", remedy)
        if isinstance(error, exceptions.Timeout) or isinstance(root, TimeoutError):
            return _Broken(f"it stalled for {duration_text(self._stall_timeout_s)}, at {self._so_far()}")
        if isinstance(error, exceptions.ProxyError):
            return _Broken(f"the proxy gave no connection ({root if type(root) is OSError else detail})")
        if isinstance(error, exceptions.ChunkedEncodingError):
            return _Broken(f"the connection was cut after {self._so_far()}")
        if isinstance(error, exceptions.ConnectionError):
            return _Broken(f"no connection to {urlsplit(self._request.url).hostname} ({detail})")
        if type(error) is OSError:  # a certificate file that is missing
            return SetupError(f"{cannot}: {error}")
        return SetupError(f"{cannot}: {type(error).__name__}", "Check the address, and that of any proxy.")


def _interruptible(parts: Iterator[Response | bytes], stall_timeout_s: float) -> Generator[Response | bytes]:
    """Read on a thread of its own, because a socket notices neither that dlm is stopping nor a mere trickle."""
    items: queue.Queue[Response | bytes | Exception | None] = queue.Queue(maxsize=64)
    abandoned = threading.Event()

    def offer(item: Response | bytes | Exception | None) -> bool:
        while not abandoned.is_set():
            with suppress(queue.Full):
                items.put(item, timeout=0.1)
                return True
        return False

    def pump() -> None:
        try:
            for item in parts:
                if not offer(item):
                    return
            offer(None)
        except Exception as error:
            offer(error)

    threading.Thread(target=pump, name="download", daemon=True).start()
    stall = stopping.Deadline(stall_timeout_s)
    try:
        while True:
            stopping.check()
            try:
                item = items.get(timeout=0.1)
            except queue.Empty:
                if stall.passed:
                    raise _NetworkFault(TimeoutError()) from None
                continue
            if item is None:
                return
            if isinstance(item, Exception):
                raise _NetworkFault(item)
            yield item
            stall = stopping.Deadline(stall_timeout_s)
    finally:
        abandoned.set()


def _stall_timeout_s(variables: tuple[str, ...]) -> float:
    if not (variable := next(filter(os.environ.get, variables), None)):
        return DEFAULT_STALL_TIMEOUT_S
    try:
        return parse_duration(os.environ[variable])
    except ValueError as error:
        raise SetupError(f"{variable}: {error}") from None


def _receipt_of(response: Response) -> Receipt:
    # Only the hub's own answer counts: the tag of the storage that it redirects to looks like a sha256 and is none.
    for answer in (*response.history, response):
        if re.fullmatch(r"[0-9a-f]{40}", commit := answer.headers.get("X-Repo-Commit", "")):
            tag = answer.headers.get("X-Linked-ETag") or answer.headers.get("ETag", "")
            checksum = re.fullmatch(r'"?([0-9a-f]{64})"?', tag)
            return Receipt(commit=commit, sha256=checksum[1] if checksum else None)
    return Receipt()


def verify(request: DownloadRequest, path: Path, expected: str | None) -> None:
    """Raise `SetupError` for a file that has the wrong checksum, or that is plainly not what was asked for."""
    if expected and file_sha256(path) == expected.lower():
        return
    with path.open("rb") as file:
        start = file.read(256).lstrip().lower()
    if not path.stat().st_size:
        raise SetupError(f"{request.name} is empty", "Check the address.")
    if start.startswith(_LFS_POINTER):
        raise SetupError(f"{request.name} is a Git LFS pointer", "Give the address of the file that it points to.")
    if start.startswith((b"<!doctype html", b"<html")):
        remedy = "Give the address of the raw file, and check that no proxy answers with a login page."
        raise SetupError(f"{request.name} is a web page, not the file", remedy)
    if expected:
        cause = f"the sha256 of {request.name} is {file_sha256(path)}, not {expected}"
        if request.sha256:
            raise SetupError(cause, "The download was thrown away. If the file was meant to change, update `sha256`.")
        raise SetupError(f"{cause} as the hub says", "The download was thrown away. Run again.")
