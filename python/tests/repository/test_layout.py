"""The source tree keeps to the layout that docs/internals/architecture.md describes."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
LIBRARY = ROOT / "src/caffe"
SUFFIXES = (".cpp", ".hpp", ".cu", ".cuh")

# A folder may include from its own row and from those above it.
ROWS = [
    ["base", "device", "comm"],
    ["ops"],
    ["backend"],
    ["compiler"],
    ["format"],
    ["model"],
    ["net"],
    ["data"],
    ["layers"],
    ["detection"],
    ["train"],
    ["predictor", "diagnosis", "plugin", "compat", "program"],
    ["test"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS) for folder in folders}


def sources():
    return sorted(path for path in LIBRARY.rglob("*") if path.suffix in SUFFIXES)


def includes(path):
    return re.findall(r'^#include ["<]caffe/(.+?)[">]', path.read_text(), re.MULTILINE)


def test_every_source_is_in_a_folder_of_the_layout():
    assert [path for path in sources() if path.relative_to(LIBRARY).parts[0] not in ROW_OF] == []


def test_folders_stay_small():
    sizes = Counter(path.parent for path in sources())
    assert {folder: size for folder, size in sizes.items() if size > 26} == {}


def test_includes_follow_the_order_of_the_rows():
    upward = [
        f"{path.relative_to(LIBRARY)} includes {header}"
        for path in sources()
        for header in includes(path)
        if (LIBRARY / header).exists()
        and ROW_OF[header.split("/")[0]] > ROW_OF[path.relative_to(LIBRARY).parts[0]]
    ]
    assert upward == []
