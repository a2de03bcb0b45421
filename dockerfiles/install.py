"""Install a release's packages into the running Python, inside an image build.

REQUIREMENTS holds one pip requirement a line. WHEEL_URL, where set, is the address or path of an onnxruntime wheel,
which takes the place of any onnxruntime among them. In both, {python} stands for this Python's tag, such as cp310.
"""

import base64
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

TRIES = 4
SILENCE_LIMIT_S = 120
PLUGIN_PREFIX = "onnxruntime-ep-"


def main() -> None:
    tag = f"cp3{sys.version_info.minor}"
    requirements = os.environ.get("REQUIREMENTS", "").replace("{python}", tag).splitlines()
    with tempfile.TemporaryDirectory() as scratch:
        if address := os.environ.get("WHEEL_URL"):
            wheel = fetch(address.replace("{python}", tag), Path(scratch))
            requirements = [wheel.as_uri(), *(line for line in requirements if not is_replaced(line, wheel.name))]
        listing = Path(scratch, "requirements.txt")
        listing.write_text("\n".join(requirements), encoding="utf-8")
        options = ["--no-cache-dir", "--disable-pip-version-check", "--progress-bar=off"]
        if status := subprocess.call([sys.executable, "-m", "pip", "install", *options, "-r", listing]):
            sys.exit(status)


def is_replaced(requirement: str, wheel_name: str) -> bool:
    """A plug-in provider and the plain onnxruntime go together. Any other build has its providers built in."""
    wanted = project_of(requirement)
    given = project_of(wheel_name.partition("-")[0])
    if given == "onnxruntime":
        return wanted.startswith("onnxruntime") and not wanted.startswith(PLUGIN_PREFIX)
    if given.startswith(PLUGIN_PREFIX):
        return wanted == given
    return wanted.startswith("onnxruntime")


def project_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement.strip())[0].lower().replace("_", "-")


def fetch(address: str, folder: Path) -> Path:
    # AMD's files for ROCm 6.0 and 6.1 have "inference" where pip expects the version.
    wheel = folder / re.sub(r"-inference(?=-\d)", "", unquote(Path(urlsplit(address).path).name))
    if address.startswith("/"):
        shutil.copyfile(address, wheel)
        return wheel
    request = request_for(address)
    shown = request.full_url.partition("?")[0]
    for attempt in range(1, TRIES + 1):
        print(f"Downloading {shown}", flush=True)
        try:
            with urlopen(request, timeout=SILENCE_LIMIT_S) as response, wheel.open("wb") as file:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise OSError("the download was cut short")
            break
        except OSError as error:
            if attempt == TRIES or (isinstance(error, HTTPError) and error.code < 500):
                sys.exit(f"ERROR: cannot download {shown}: {error}")
            time.sleep(attempt)
    return wheel


def request_for(address: str) -> Request:
    parts = urlsplit(address)
    login, _, host = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=host).geturl())
    if login:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}")
    return request


if __name__ == "__main__":
    main()
