"""Reads the library's own build description, so that no second list of sources can drift."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Dependency:
    """A TUTTI_OPTIONAL line of configure.ac."""

    name: str
    pkg_config: str
    header: str
    function: str
    libraries: str


def read_version(root: Path) -> str:
    text = (root / "configure.ac").read_text(encoding="utf-8")
    return str(re.findall(r"AC_INIT\(\[\w+\], \[([^\]]+)\]", text)[0])


def read_nvcc_arch(root: Path) -> str:
    text = (root / "configure.ac").read_text(encoding="utf-8")
    return str(re.findall(r"\$\{NVCC_ARCH=([^}]+)\}", text)[0])


def read_dependencies(root: Path) -> dict[str, Dependency]:
    text = (root / "configure.ac").read_text(encoding="utf-8")
    rows = re.findall(r"TUTTI_OPTIONAL\(" + r",\s*".join([r"\[([^\]]*)\]"] * 7), text)
    return {row[0]: Dependency(row[0], *row[3:]) for row in rows}


class Makefile:
    """The variables of Makefile.am's parts under src/ and tools/, given configure's findings."""

    def __init__(self, root: Path, conditionals: set[str], substitutions: dict[str, str]) -> None:
        self._root = root
        self._variables = dict(substitutions)
        self._rules: dict[str, list[str]] = {}  # a target's prerequisites, then its commands
        active = [True]
        rule: list[str] = []
        for line in self._lines("Makefile.am"):
            if condition := re.fullmatch(r"if (!?)(\w+)", line):
                active.append((condition[2] in conditionals) != bool(condition[1]))
            elif re.match(r"else\b", line):
                active[-1] = not active[-1]
            elif re.match(r"endif\b", line):
                active.pop()
            elif all(active) and (assignment := re.fullmatch(r"(\w+) *(\+?)=(.*)", line)):
                name, append, value = assignment.groups()
                self._variables[name] = f"{self._variables.get(name, '') if append else ''} {value}"
            elif all(active) and (head := re.fullmatch(r"\$\((\w+)\):(.*)", line)):
                rule = self._rules[head[1]] = [head[2]]
            elif line.startswith("\t"):
                rule.append(line)
            else:
                rule = []

    def _lines(self, name: str) -> Iterator[str]:
        text = (self._root / name).read_text(encoding="utf-8").replace("\\\n", " ")
        for line in text.splitlines():
            if line.startswith(("include src/", "include tools/")):
                yield from self._lines(line.split()[1])
            else:
                yield line.partition("#")[0].rstrip()

    def _expand(self, text: str) -> str:
        def value(reference: re.Match[str]) -> str:
            return self._expand(self._variables.get(reference[1], "").strip())

        return re.sub(r"\$\((\w+)\)", value, text)

    def words(self, name: str) -> list[str]:
        return shlex.split(self._expand(f"$({name})"))

    def recipe(self, name: str, output: Path) -> str:
        """The shell commands of the rule for the target `$(name)`."""
        prerequisites, *commands = map(self._expand, self._rules[name])
        paths = {"$(@D)": output.parent, "$@": output, "$<": prerequisites.split()[0]}
        script = " && ".join(commands)
        return re.sub(r"\$\(@D\)|\$@|\$<", lambda found: shlex.quote(str(paths[found[0]])), script)

    def target_words(self, target: str, kind: str) -> list[str]:
        """A target's SOURCES, CFLAGS and so on, or the default for all targets."""
        name = re.sub(r"\W", "_", target) + f"_{kind}"
        return self.words(name if name in self._variables else f"AM_{kind}")
