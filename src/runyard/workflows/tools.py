"""The programs that jobs expect to find on a host."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from runyard.workflows.capacity import is_for_others
from runyard.workflows.expressions import UNKNOWN, Context, Partial, may_hold
from runyard.workflows.legs import Leg, all_legs
from runyard.workflows.reader import Table, Unreadable, as_text, listed, table
from runyard.workflows.workflow import Files, read_all

# By a word in the name of an action, or in a command, that installs them.
_INSTALLED_WITH = {
    "node": ("node", "npm", "npx", "yarn"),
    "corepack": ("yarn", "pnpm"),
    "python": ("python", "python3", "pip", "pip3"),
    "conda": ("python", "python3", "pip", "pip3"),
    "miniconda": ("python", "python3", "pip", "pip3"),
    "venv": ("python", "pip", "pip3"),
    "uv": ("uv", "uvx"),
    "rust": ("cargo", "rustc", "rustup"),
    "rustup": ("cargo", "rustc"),
    "toolchain": ("cargo", "rustc", "rustup"),
    "ruby": ("ruby", "gem", "bundle"),
    "java": ("java",),
}
_OTHERS = """
    aws az bazel brew bun clang cmake curl deno docker dotnet fastlane flutter g++ gcc gcloud gh git git-lfs
    go gradle helm jq kubectl make mvn ninja php pod podman poetry pwsh rsync swift terraform unzip wget
    xcodebuild xcrun yq zip zstd
"""
KNOWN_TOOLS = frozenset(_OTHERS.split()).union(*_INSTALLED_WITH.values())

_NOT_COMMANDS = re.compile(r"""\$\{\{[^}]*\}\}|'[^'\n]*'|"[^"]*"|(?<!\S)#.*|\\\n|<<-?\s*['"]?\w[\s\S]*""")
_COMMAND = re.compile(
    r"(?:^|[;&|`]|\$\()[ \t]*+(?:(?:sudo|time|exec|if|then|else|do|!|\w++=\S*+)[ \t]++)*+"
    r"([\w+-]++)(?![^\s;)])",
    re.MULTILINE,
)
_INSTALLS = re.compile(r"\b(install|add|enable|venv|command -v|which)\b")
_SETS_PATH = re.compile(r"GITHUB_PATH|\bPATH=|^[ \t]*+(source|\.|eval) ", re.MULTILINE)
_SYSTEMS = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}


@dataclass(frozen=True, slots=True)
class ToolNeed:
    tool: str
    labels: frozenset[str]  # a host that serves these needs it
    file: str
    line: int
    job: str


def needed_tools(files: Files, repo: str = "") -> list[ToolNeed]:
    """Less those that a job installs by itself. Broken files and jobs for GitHub's runners are left out."""
    needs: dict[tuple[object, frozenset[str]], list[ToolNeed]] = {}
    for _, legs in all_legs(read_all(files)[0], repo):
        for leg in () if isinstance(legs, Unreadable) else legs:
            for labels in (ask.labels for ask in leg.asks if ask and ask.labels):
                if (leg.job, labels) not in needs and not is_for_others(labels):
                    first_lines = dict(reversed([*_tools(leg, labels)]))
                    needs[leg.job, labels] = [
                        ToolNeed(tool, labels, leg.job.workflow.file, line, leg.job.key)
                        for tool, line in sorted(first_lines.items())
                    ]
    return [need for each in needs.values() for need in each]


def _tools(leg: Leg, labels: frozenset[str]) -> Iterator[tuple[str, int]]:
    yield from (("docker", leg.job.line(key)) for key in ("container", "services") if leg.resolved(key))
    if leg.resolved("container"):
        return
    system = next((name for label, name in _SYSTEMS.items() if label in labels), UNKNOWN)
    context: Context = {"matrix": leg.calls[-1].context["matrix"], "runner": Partial(os=system)}
    installed: set[str] = set()
    for step in map(table, listed(leg.job.table.get("steps"))):
        if may_hold(step.get("if"), context):
            yield from _step_tools(step, installed)


def _step_tools(step: Table, installed: set[str]) -> Iterator[tuple[str, int]]:
    action = as_text(step.get("uses")).lower()
    if action.startswith(("docker://", "docker/build-push-action", "docker/login", "docker/setup-buildx")):
        yield "docker", step.lines["uses"]
    elif action.startswith("./") or re.search(r"\b(mise|asdf|nix|devbox)\b", action) or _extends_path(step):
        installed |= KNOWN_TOOLS - {"docker", "git"}  # it could install anything
    elif re.search("setup|install|toolchain", action):
        installed |= _named_in(action)
    for line in _NOT_COMMANDS.sub(" ", as_text(step.get("run"))).splitlines():
        for command in re.split(r"&&|;", line):
            if not re.search(r"\b(command -v|which)\b", command):
                tools = KNOWN_TOOLS.intersection(_COMMAND.findall(command)) - installed
                yield from ((tool, step.lines["run"]) for tool in tools)
            if _INSTALLS.search(command):
                installed |= _named_in(command)


def _extends_path(step: Table) -> bool:
    return "PATH" in table(step.get("env")) or bool(_SETS_PATH.search(as_text(step.get("run"))))


def _named_in(text: str) -> set[str]:
    words = set(re.findall(r"[a-z0-9+]+", text))
    return words.union(*(_INSTALLED_WITH.get(word, ()) for word in words))
