"""Read as much of a Dockerfile as it takes to know which images and files it is made from."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from runner.errors import SetupError
from runner.support.text import read_leniently, refuse_binary

MAX_DOCKERFILE_BYTES = 1 << 20

_DIRECTIVE = re.compile(r"#\s*(syntax|escape|check)\s*=\s*(\S.*?)\s*", re.IGNORECASE)
_FLAG = re.compile(r"--\S+\s*")
_HEREDOC = re.compile(r"""(?:^|\s)\d?<<-?(["']?)([A-Za-z_]\w*)\1(?=\s|$)""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?[-+])((?:[^{}]|\{[^{}]*\})*))?\})")
_SET_BY_BUILDKIT = re.compile(r"(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)")
_CLASSIC_FLAGS = ("--from=", "--chown=", "--platform=")


@dataclass(frozen=True)
class Instruction:
    line: int
    keyword: str
    flags: tuple[str, ...] = ()
    text: str = ""
    """What follows the flags, with continued lines joined."""
    heredoc: tuple[str, ...] = ()
    """The lines of its here-documents, with their closing words."""

    def __str__(self) -> str:
        return "\n".join([" ".join([self.keyword, *self.flags, self.text]), *self.heredoc])

    @property
    def json_words(self) -> list[str] | None:
        """The words of an instruction in the form `["a", "b"]`."""
        try:
            words = json.loads(self.text)
        except (ValueError, RecursionError):
            return None
        return words if isinstance(words, list) and all(isinstance(word, str) for word in words) else None

    @property
    def words(self) -> list[str]:
        try:
            return self.json_words or shlex.split(self.text)
        except ValueError:
            return self.text.split()

    @property
    def mounts(self) -> list[dict[str, str]]:
        given = (flag.removeprefix("--mount=") for flag in self.flags if flag.startswith("--mount="))
        return [dict(option.partition("=")[::2] for option in mount.split(",")) for mount in given]

    @property
    def origins(self) -> list[str]:
        """The stages and images that it takes files from."""
        copied = [flag.removeprefix("--from=") for flag in self.flags if flag.startswith("--from=")]
        return copied + [mount["from"] for mount in self.mounts if "from" in mount]


@dataclass(frozen=True)
class Dockerfile:
    name: str
    directives: tuple[str, ...]
    instructions: tuple[Instruction, ...]

    @classmethod
    def from_file(cls, path: Path) -> Dockerfile:
        if not path.is_file():
            raise SetupError(f"there is no Dockerfile at {path}", "Correct the release's `dockerfile:`.")
        if path.stat().st_size > MAX_DOCKERFILE_BYTES:
            raise SetupError(f"{path} is larger than 1 MiB", "Move its data into files that it copies.")
        text = read_leniently(path, str(path))
        refuse_binary(text.partition("\n")[0], str(path))
        return cls.from_text(text, str(path))

    @classmethod
    def from_text(cls, text: str, name: str) -> Dockerfile:
        lines = re.split(r"\r\n|\r|\n", text)
        count = next((number for number, line in enumerate(lines) if not _DIRECTIVE.fullmatch(line)), len(lines))
        directives = tuple(lines[:count])
        escape = "`" if any(re.search(r"escape\s*=\s*`", line, re.IGNORECASE) for line in directives) else "\\"
        instructions = tuple(_instructions(iter(enumerate(lines, start=1)), escape))
        first = next((one for one in instructions if one.keyword != "ARG"), None)
        if first is None or first.keyword != "FROM":
            place = f"{name}:{first.line}" if first else name
            raise SetupError(f"{place}: a Dockerfile starts with FROM", "Only ARG lines and comments may come before.")
        return cls(name, directives, instructions)

    def of_kind(self, *keywords: str) -> list[Instruction]:
        return [instruction for instruction in self.instructions if instruction.keyword in keywords]

    @property
    def argument_names(self) -> set[str]:
        return {word.partition("=")[0] for instruction in self.of_kind("ARG") for word in instruction.words}

    @property
    def needs_buildkit(self) -> bool:
        steps = self.of_kind("FROM", "RUN", "COPY", "ADD")
        return any(
            step.heredoc
            or any(not flag.startswith(_CLASSIC_FLAGS) for flag in step.flags)
            or (step.keyword == "FROM" and _SET_BY_BUILDKIT.search(str(step)))
            for step in steps
        )

    def base_images(self, args: Mapping[str, str]) -> list[str]:
        """List the images that it starts or copies from. One whose name only the engine can work out is left out."""
        values = self._leading_arguments(args)
        stages, images = {"scratch"}, []
        for instruction in self.instructions:
            is_stage = instruction.keyword == "FROM"
            names = instruction.origins
            if is_stage:
                names = instruction.words[:1] or [""]
            for written in names:
                image = _expand(written, values)
                if is_stage and not image:
                    cause = f"{self.name}:{instruction.line}: `{instruction}` names no image"
                    raise SetupError(cause, "Give its argument a value under the release's `args:`.")
                if image and "$" not in image and image.lower() not in stages and not image.isdecimal():
                    images.append(image)
            if is_stage and len(instruction.words) == 3:
                stages.add(instruction.words[2].lower())
        return list(dict.fromkeys(images))

    def sources(self) -> list[str]:
        """List patterns that cover all that it can read of its context. `.` is everything."""
        patterns = []
        for instruction in self.of_kind("COPY", "ADD"):
            if not instruction.origins:
                patterns += [word for word in instruction.words[:-1] if "://" not in word and not word.startswith("<<")]
        for mount in (mount for instruction in self.of_kind("RUN") for mount in instruction.mounts):
            if mount.get("type", "bind") == "bind" and "from" not in mount:
                patterns.append(mount.get("source") or mount.get("src") or ".")
        return ["." if "$" in pattern or "[" in pattern else pattern for pattern in patterns]

    def _leading_arguments(self, args: Mapping[str, str]) -> dict[str, str]:
        """Evaluate the arguments before the first FROM: the only ones that a FROM can use."""
        values: dict[str, str] = {}
        for instruction in self.instructions:
            if instruction.keyword != "ARG":
                break
            for name, has_default, default in (word.partition("=") for word in instruction.words):
                if name in args or has_default:
                    values[name] = args[name] if name in args else _expand(default, values)
        return values


def _instructions(lines: Iterator[tuple[int, str]], escape: str) -> Iterator[Instruction]:
    for number, first in lines:
        if _is_blank(first):
            continue
        parts = [first]
        while parts[-1].rstrip(" \t").endswith(escape):
            parts[-1] = parts[-1].rstrip(" \t")[:-1]
            parts.append(next((line for _, line in lines if not _is_blank(line)), ""))
        keyword, text = [*"".join(parts).strip().split(maxsplit=1), "", ""][:2]
        flags, position = [], 0
        while flag := _FLAG.match(text, position):
            flags.append(flag[0].strip())
            position = flag.end()
        if keyword:
            heredoc = _heredoc(text, lines) if keyword.upper() in ("RUN", "COPY", "ADD") else ()
            yield Instruction(number, keyword.upper(), tuple(flags), text[position:], heredoc)


def _heredoc(text: str, lines: Iterator[tuple[int, str]]) -> tuple[str, ...]:
    unquoted = re.sub(r"""(?<!<)(?<!<-)(?<=[\s=])("[^"]*"|'[^']*')""", "", text)
    body = []
    for opening in _HEREDOC.finditer(unquoted):
        for _, line in lines:
            body.append(line)
            if line.lstrip("\t") == opening[2]:
                break
    return tuple(body)


def _is_blank(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")


def _expand(text: str, values: Mapping[str, str]) -> str:
    """Fill in the variables. What only the engine can fill in stays as it is, with its `$`."""

    def value_of(match: re.Match[str]) -> str:
        name, operator = match[1] or match[2], match[3]
        if name not in values and _SET_BY_BUILDKIT.fullmatch(name):
            return match[0]
        if not operator:
            return values.get(name, "")
        is_set = bool(values.get(name)) if operator.startswith(":") else name in values
        if operator.endswith("+"):
            return _expand(match[4], values) if is_set else ""
        return values[name] if is_set else _expand(match[4], values)

    return _VARIABLE.sub(value_of, text)[:MAX_DOCKERFILE_BYTES]
