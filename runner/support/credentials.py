"""Tell from its name and value whether a variable is a secret that nobody has declared."""

from __future__ import annotations

import re

CREDENTIAL_NAME = re.compile(
    r"MAD_SECRET\w*|\w*PASSWORD|(?:\w*_)?(?:TOKEN|PASSWD|API_KEY|SECRET|SECRET_KEY|ACCESS_KEY)", re.IGNORECASE
)
# What such a variable holds when it is no credential: a count, a word that logs and names are full of, a tokenizer's
# `<pad>`, or another variable.
_NO_CREDENTIAL = re.compile(r"\d{1,7}|[a-z]{1,10}|not-needed|<.*>|\[\w+\]|\$[{(]?\w+[})]?|\*\*\*.*")
_OF_A_TOKENIZER = re.compile(r"(?:\w*_)?(?:PAD|EOS|BOS|UNK|SEP|CLS|MASK|STOP|FIRST|NEXT|PER)_TOKEN", re.IGNORECASE)
_SHORTEST_CREDENTIAL = 6


def is_credential(name: str, value: str) -> bool:
    if len(value.strip()) < _SHORTEST_CREDENTIAL or not CREDENTIAL_NAME.fullmatch(name):
        return False
    return not (_NO_CREDENTIAL.fullmatch(value) or _OF_A_TOKENIZER.fullmatch(name))
