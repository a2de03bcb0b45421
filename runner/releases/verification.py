"""Tell the user how far a built-in release's addresses have been checked."""

from __future__ import annotations

import re
from typing import get_args

from runner.specs.release import Release, Verification

_EVIDENCE: dict[Verification, str] = {
    "vendor-docs": "seen in the vendor's own documents",
    "third-party": "seen only in third parties' files",
    "pattern": "only follows the pattern of other releases",
    "doubtful": "a guess, since no sign was found that it was ever published",
}
# The second is a MAD model's name for the first.
_BASE_ARGUMENTS = ("BASE_IMAGE", "BASE_DOCKER")
# For each argument: what install.py, pip or git prints when it cannot fetch that, and the way to give another value.
_DOWNLOADS = {
    "WHEEL_URL": (r"ERROR: cannot download", "--wheel-url"),
    "REQUIREMENTS": (
        r"No matching distribution found|Could not install requirement|Could not install packages due to an OSError",
        "--build-arg REQUIREMENTS=LINES",
    ),
    "ORT_REF": (r"couldn't find remote ref|not our ref|fatal: unable to access", "--build-arg ORT_REF=BRANCH"),
}


def weakest_verification(release: Release) -> Verification | None:
    """Return the mark of the least checked address, or None where no address is dlm's own."""
    return max(release.verification.values(), key=get_args(Verification).index, default=None)


def verification_text(release: Release) -> str:
    mark = weakest_verification(release)
    if mark is None or mark == "verified":
        return mark or ""
    names = [name for name, other in release.verification.items() if other == mark]
    return f"not verified; {', '.join(names)}: {_EVIDENCE[mark]}"


def failed_pull_remedy(release: Release) -> str:
    """Say what to do when the release's base cannot be pulled."""
    return "".join(_remedy(release, name, "--base-image") for name in _BASE_ARGUMENTS)


def failed_download_remedy(release: Release, log: str) -> str:
    """Say what to do when the log of a build shows that an address of dlm's own failed."""
    remedies = (_remedy(release, name, option) for name, (sign, option) in _DOWNLOADS.items() if re.search(sign, log))
    return next(filter(None, remedies), "")


def _remedy(release: Release, argument: str, option: str) -> str:
    mark = release.verification.get(argument)
    if mark is None or mark == "verified":
        return ""
    return f"The address in {release.name}'s {argument} is not verified ({_EVIDENCE[mark]}); {option} gives another."
