#!/usr/bin/env python3
"""Runs clang-tidy on the project's C++, one folder at a time.

clang-tidy spends most of its time in the headers of libraries, so the .cpp files of each folder
are included into one unit. Names that are local to a file must therefore be unique in its folder.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = ("src", "tools", "examples", "python")

# Several programs of one folder may each define the same flag.
DECLARE_FLAGS_ONLY = "#include <gflags/gflags.h>\n" + "".join(
    f"#undef DEFINE_{kind}\n#define DEFINE_{kind}(name, value, help) DECLARE_{kind}(name)\n"
    for kind in ("bool", "int32", "int64", "uint64", "double", "string")
)


def preprocessor_flags(command: str) -> list[str]:
    """The include paths and definitions of a compile command, without its precompiled header."""
    flags: list[str] = []
    words = iter(shlex.split(command))
    for word in words:
        if word == "-isystem":
            flags += [word, next(words)]
        elif word.startswith("-isystem="):
            flags += ["-isystem", word.removeprefix("-isystem=")]
        elif word.startswith(("-I", "-D")):
            flags.append(word)
    return flags


def compiled_sources(build: Path) -> dict[Path, tuple[list[Path], list[str]]]:
    """For each folder, the .cpp files that this build compiles, and their flags."""
    folders: dict[Path, tuple[list[Path], list[str]]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiled = Path(entry["file"])
        sources = [compiled]
        if compiled.parent.name == "Unity":
            sources = [Path(name) for name in re.findall(r'#include "(.*)"', compiled.read_text())]
        for source in sources:
            if source.suffix != ".cpp" or not source.is_relative_to(ROOT):
                continue
            folder = source.parent.relative_to(ROOT)
            if folder.parts[0] not in SOURCE_FOLDERS:
                continue
            if folder.parts[0] == "examples":  # A file or two each, which are cheaper together.
                folder = Path("examples")
            files, flags = folders.setdefault(folder, ([], []))
            if source not in files:
                files.append(source)
                flags += preprocessor_flags(entry["command"])
    return folders


def write_unit(path: Path, sources: list[Path]) -> None:
    programs = [source for source in sources if "int main(" in source.read_text()]
    lines = [DECLARE_FLAGS_ONLY] if len(programs) > 1 else []
    for number, source in enumerate(sorted(sources)):
        include = f'#include "{source}"  // NOLINT(bugprone-suspicious-include)\n'
        if source in programs and len(programs) > 1:
            include = f"#define main Main{number}\n{include}#undef main\n"
        lines.append(include)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="default: all")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()

    units = compiled_sources(options.build)
    if unknown := [str(folder) for folder in options.folders if folder not in units]:
        parser.error(f"the build compiles nothing in {', '.join(unknown)}")

    def check(folder: Path) -> bool:
        sources, flags = units[folder]
        unit = options.build / "tidy" / f"{'-'.join(folder.parts)}.cpp"
        write_unit(unit, sources)
        command = [
            os.environ.get("CLANG_TIDY", "clang-tidy"),
            "--quiet",
            f"--config-file={ROOT / '.clang-tidy'}",
            f"--header-filter=^{re.escape(str(ROOT))}/(include|{'|'.join(SOURCE_FOLDERS)})/",
            str(unit),
            "--",
            *("-std=c++20", "-fopenmp", "-fsized-deallocation", "-w", "-ferror-limit=0"),
            *flags,
        ]
        start = time.monotonic()
        result = subprocess.run(command, capture_output=True, text=True)
        verdict = "clean" if result.returncode == 0 else "FAILED"
        output = result.stdout + (result.stderr if result.returncode else "")
        print(f"{output}{folder}: {verdict} ({time.monotonic() - start:.0f} s)", flush=True)
        return result.returncode == 0

    def size(folder: Path) -> int:
        return sum(source.stat().st_size for source in units[folder][0])

    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(check, sorted(options.folders or units, key=size, reverse=True)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
