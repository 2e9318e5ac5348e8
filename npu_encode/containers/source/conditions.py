"""Tells apart the builds that a source holds under `#if`, `#elif` and `#else`. No condition is ever worked out."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from npu_encode.containers.source.text import DIRECTIVE, SourceText, Stretch

Fact = tuple[str, bool]  # a condition, and whether it holds

_CONDITIONAL = re.compile(r"\s*#\s*(?P<word>(?:el)?if(?:n?def)?|else|endif)\b(?P<rest>.*)", re.DOTALL)
_CERTAIN = frozenset({("0", False), ("1", True)})


class _Branch(NamedTuple):
    body: Stretch
    facts: frozenset[Fact]  # its own condition holds, and those before it in its chain do not
    title: str

    def contradicts(self, facts: frozenset[Fact]) -> bool:
        return any((condition, not holds) in facts for condition, holds in self.facts)


class Setting(NamedTuple):
    """The conditions under which the preprocessor takes one build."""

    title: str  # empty if there is no other
    facts: frozenset[Fact]
    rivals: tuple[frozenset[Fact], ...]  # the facts of the other builds

    def view(self, source: SourceText) -> SourceText:
        """Hides what is only for other builds. What is for none stays, since it may still declare this one."""
        hidden = [
            branch.body
            for branch in _branches(source)
            if branch.contradicts(_CERTAIN)
            or (branch.contradicts(self.facts) and not all(map(branch.contradicts, self.rivals)))
        ]
        return source.without(hidden) if hidden else source


def settings_of(definitions: Iterable[tuple[SourceText, Sequence[Stretch]]]) -> list[Setting]:
    """Returns one for each way of choosing among the stretches that define a model, in the order of the source."""
    found: dict[frozenset[Fact], list[str]] = {}
    for source, stretches in definitions:
        branches = _branches(source)
        for start, end in stretches:
            for position in (start, *(each.body[0] for each in branches if start < each.body[0] < end)):
                around = [each for each in branches if each.body[0] <= position < each.body[1]]
                if not any(each.contradicts(_CERTAIN) for each in around):
                    found.setdefault(_CERTAIN.union(*(each.facts for each in around)), [each.title for each in around])
    builds = [facts for facts in found if not any(facts < other for other in found)] or [_CERTAIN]
    if len(builds) == 1:
        return [Setting("", builds[0], ())]
    common = set.intersection(*(set(found[facts]) for facts in builds))
    chosen = {condition for facts in builds for condition, holds in facts if holds}
    # Builds exclude each other also where they stand in separate chains, as under `NPU == 55` and `NPU == 85`.
    whole = [facts | {(each, False) for each in chosen if (each, True) not in facts} for facts in builds]
    return [
        Setting(
            ", ".join(title for title in found[facts] if title not in common),
            own,
            tuple(other for other in whole if other is not own),
        )
        for facts, own in zip(builds, whole, strict=True)
    ]


class _Chain(NamedTuple):
    """An `#if` whose `#endif` is still to come."""

    branch: _Branch  # the latest, whose end is not yet known
    failed: frozenset[Fact]  # what holds in any later one
    first: str


def _branches(source: SourceText) -> list[_Branch]:
    """Lists them by their starts."""
    branches: list[_Branch] = []
    chains: list[_Chain] = []
    for line in DIRECTIVE.finditer(source.without_comments) if "#" in source.text else ():
        if not (match := _CONDITIONAL.match(line[0])) or not (chains or match["word"].startswith("if")):
            continue
        word, rest = match["word"], " ".join(match["rest"].replace("\\", " ").split())
        failed, first = frozenset[Fact](), rest
        if not word.startswith("if"):
            before, failed, first = chains.pop()
            branches.append(before._replace(body=(before.body[0], line.start())))
        if word == "else":
            chains.append(_Chain(_Branch((line.end(), 0), failed, f"#else of {first}"), failed, first))
        elif word != "endif":
            condition, holds = _fact(word, rest)
            branch = _Branch((line.end(), 0), failed | {(condition, holds)}, f"#{word} {rest}")
            chains.append(_Chain(branch, failed | {(condition, not holds)}, first))
    return sorted(branches, key=lambda each: each.body)


def _fact(word: str, text: str) -> Fact:
    """Spells `#ifndef X` and `#if !defined(X)` alike."""
    if word.endswith("def"):
        return f"defined {text}", not word.endswith("ndef")
    plain = re.fullmatch(r"[( ]*(?P<no>!?)[( ]*(?P<defined>defined\b)?[( ]*(?P<name>\w+)[) ]*", text)
    if not plain:
        return text.replace(" ", ""), True
    return f"defined {plain['name']}" if plain["defined"] else plain["name"], not plain["no"]
