"""Links to the docs and within them lead somewhere. This reads only text, and needs no build."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FOLDERS = "benchmarks cmake docs examples include models python scripts src tools"


def project_files():
    nested = [path for folder in FOLDERS.split() for path in (ROOT / folder).rglob("*")]
    return sorted(path for path in [*ROOT.iterdir(), *nested] if path.is_file())


def pages():
    return [path for path in project_files() if path.suffix == ".md"]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """Those that GitHub gives to the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the project."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_links_name_files_and_headings_that_exist():
    broken = [
        f"{page}: {target}#{anchor}"
        for page in pages()
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_every_page_of_the_docs():
    linked = {target for target, _ in links(ROOT / "README.md")}
    assert set((ROOT / "docs").rglob("*.md")) - linked == set()


def test_sources_name_pages_that_exist():
    named = {
        name.decode()
        for path in project_files()
        if path.suffix not in (".pyc", ".so")
        for name in re.findall(rb"\bdocs/[\w/-]+\.md", path.read_bytes())
    }
    assert named
    assert {name for name in named if not (ROOT / name).exists()} == set()


def test_the_contributors_guide_names_paths_that_exist():
    named = re.findall(r"`([\w.]+/[\w./]*)`", prose(ROOT / "CONTRIBUTING.md"))
    roots = (ROOT, ROOT / "src/caffe")
    assert named
    assert [name for name in named if not any((root / name).exists() for root in roots)] == []
