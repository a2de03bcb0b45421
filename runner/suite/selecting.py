"""Choose entries by their names and tags."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from runner.errors import UsageError, suggest
from runner.kinds.registry import known_kind
from runner.specs.job import Job
from runner.specs.request import NAME_ONLY
from runner.suite.contents import Entry
from runner.suite.rules import ProjectRules, rules_of

EVERYTHING = "all"


class Catalogue:
    """The entries' positions, by every word that selects them."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._positions: dict[str, set[int]] = defaultdict(set, {EVERYTHING: set()})
        for position, entry in enumerate(entries):
            self.add(position, entry.name, entry.job.tags, short_names=has_short_names([entry.job]))

    def add(self, position: int, name: str, tags: Sequence[str], *, short_names: bool = False) -> None:
        words = (EVERYTHING, *tags)
        folder, slash, _ = name.partition("/")
        for word in (name, NAME_ONLY + name, *words, *(f"{folder}/{word}" for word in words if slash)):
            self._positions[_composed(word)].add(position)
        if short_names:  # the last part of the name, and each nested folder above it, alone or before a tag
            parts = name.split("/")
            nested = ["/".join(parts[:depth]) for depth in range(2, len(parts))]
            for word in (parts[-1], *nested, *(f"{folder}/{word}" for folder in nested for word in words)):
                self._positions[_composed(word)].add(position)

    def selected(self, typed: Iterable[str]) -> set[int]:
        """The positions that any term selects. Here a word that selects nothing is no error."""
        found: set[int] = set()
        for term, _ in self.terms(typed):
            with suppress(UsageError):
                found |= self.matching(term)
        return found

    def terms(self, typed: Iterable[str]) -> list[tuple[str, str]]:
        """Each term, and the options after its colon. `a,b` and `a b` are two terms, unless they spell a name."""
        terms = []
        for text in map(_composed, typed):
            if text in self._positions:
                terms.append((text, ""))
            else:
                for piece in text.split(","):
                    terms += self._terms_of_piece(piece.strip())
        return terms

    def _terms_of_piece(self, piece: str) -> list[tuple[str, str]]:
        if piece in self._positions:
            return [(piece, "")]
        term, _, options = piece.partition(":")
        if term in self._positions:
            return [(term, options)]
        words = term.replace(" + ", "+").split()
        # The options belong to the last word.
        return [(word, "") for word in words[:-1]] + [(word, options) for word in words[-1:]]

    def matching(self, term: str) -> set[int]:
        """A word that selects nothing is an error."""
        words = [term] if term in self._positions else term.split("+")
        for word in words:
            if word not in self._positions:
                usual = [known for known in self._positions if not known.startswith(NAME_ONLY)]
                raise UsageError(f"no entry has the name or tag '{word}'", suggest(word, usual))
        return set.intersection(*(self._positions[word] for word in words))


def has_short_names(jobs: Iterable[Job]) -> bool:
    """Whether they come from another tool's project, whose names hold the folders of their models."""
    return any(known_kind(job) and isinstance(rules_of(job), ProjectRules) for job in jobs)


def select(entries: Sequence[Entry], tags: Sequence[str], excluded: Sequence[str] = ()) -> list[Entry]:
    """In the suite's order. Raises `UsageError` where a term selects nothing, or nothing is left."""
    if not entries:
        raise UsageError("the suite has no entries", "Add one under `models:`.")
    catalogue = Catalogue(entries)
    wanted: dict[int, dict[str, None]] = defaultdict(dict)
    for term, options in catalogue.terms(tags):
        if not (positions := catalogue.matching(term)):
            raise UsageError(f"no entry has all the tags of '{term}'", "a+b needs both, and a,b either.")
        for position in positions:
            wanted[position][options] = None
    if not wanted:
        raise UsageError("--tags names nothing", "Is a variable unset? `--tags all` selects every entry.")
    for term, options in catalogue.terms(excluded):
        if options:
            raise UsageError(f"--exclude takes names and tags, not '{term}:{options}'")
        for position in catalogue.matching(term):
            wanted.pop(position, None)
    if not wanted:
        raise UsageError("--exclude leaves nothing to run", "See `dlm list` for the entries and their tags.")
    return [_with_options(entries[position], options) for position in sorted(wanted) for options in wanted[position]]


def shared_names(entries: Sequence[Entry], names: Collection[str]) -> tuple[str, ...]:
    """Of these names, list those that select more than their own entry."""
    catalogue = Catalogue(entries)
    return tuple(sorted(name for name in names if len(catalogue.selected([name])) > 1))


def _composed(text: str) -> str:
    """macOS writes an accented letter as two characters."""
    return unicodedata.normalize("NFC", text)


def _with_options(entry: Entry, typed: str) -> Entry:
    if not typed:
        return entry
    rules = rules_of(entry.job)
    if not isinstance(rules, ProjectRules):
        raise UsageError(f"':{typed}' is for MAD models, and {entry.name} is not one", "Use --set KEY=VALUE.")
    return rules.with_options(entry, typed)
