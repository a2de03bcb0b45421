"""Look for the pattern of a scaled cache in a generation's errors. It shows through rounding that is far larger."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from runner.accuracy.generation.info import MISREAD_BY
from runner.accuracy.tensors import Array

_FOUND_SHARE, _STANDARD_ERRORS = 0.5, 5.0
_MOSTLY = 0.8
_LOGITS_SAMPLED = 2048


@dataclass(frozen=True)
class Fit:
    """The errors as a sum of the reference's misreadings, and a rest."""

    shares: dict[str, float]
    """How many times each misreading is in them."""
    standard_errors: dict[str, float]
    explained: float
    """The share of the squared errors that the sum accounts for."""

    @property
    def rules_out_misreading(self) -> bool:
        return all(
            abs(share) + _STANDARD_ERRORS * self.standard_errors[part] < 1 for part, share in self.shares.items()
        )

    def found_text(self, where: str = "") -> str:
        """Say which misreading the errors show. It is empty where they show none."""
        found = {
            part: share
            for part, share in self.shares.items()
            if abs(share) > max(_FOUND_SHARE, _STANDARD_ERRORS * self.standard_errors[part])
        }
        if not found:
            return ""
        if self.explained < _MOSTLY:
            return f"A part of the errors has the pattern of a misread cache{where}"
        sizes = (
            f"the past {part} {abs(share) * MISREAD_BY:.1%} too {'large' if share > 0 else 'small'}"
            for part, share in found.items()
        )
        return f"The errors are those of reading {' and '.join(sizes)}{where}"


def fit(pieces: Iterable[tuple[Array, Mapping[str, Array]]], independent_values: int) -> Fit:
    """Fit by least squares. Each piece is some errors, and what each misreading does to the same values."""
    errors, patterns = zip(*pieces, strict=True)
    parts = list(patterns[0])
    products, matches, squares = np.zeros((len(parts), len(parts))), np.zeros(len(parts)), 0.0
    for error, by_part in zip(errors, patterns, strict=True):
        rows, column = np.stack([by_part[part].ravel() for part in parts]).astype(np.float64), error.ravel()
        products += rows @ rows.T
        matches += rows @ column
        squares += float(column.astype(np.float64) @ column)
    inverse = np.linalg.pinv(products)
    shares = inverse @ matches
    explained = min(float(shares @ matches), squares)
    spreads = np.sqrt(np.maximum((squares - explained) / independent_values * np.diag(inverse), 0))
    share_of, error_of = (dict(zip(parts, values.tolist(), strict=True)) for values in (shares, spreads))
    return Fit(share_of, error_of, explained / squares if squares else 0.0)


def logit_errors(logits: Array, expected: Array) -> Array:
    """Return the errors of a sample of the vocabulary, less each step's mean error, which changes no probability."""
    stride = max(1, expected.shape[-1] // _LOGITS_SAMPLED)
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(logits[..., ::stride] - expected[..., ::stride], nan=0, posinf=0, neginf=0)
    centred: Array = errors - errors.mean(-1, keepdims=True)
    return centred
