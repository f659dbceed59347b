"""The links and paths in the README and the docs lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FOLDERS = "acceptance|benchmarks|clusterman|deploy|docs|examples|itests|tests"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link for link in links(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page not in linked] == []


@each_page
def test_every_path_in_the_repository_exists(page):
    """A path has an extension or a final slash, unlike a label such as `clusterman/pool`."""
    paths = re.findall(
        rf"(?<![\w./~-])((?:{FOLDERS})/(?:[\w@.-]+/)*(?:[\w@-]+(?:\.\w+)+|(?![\w<-])))", page.read_text()
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []


@each_page
def test_every_module_to_run_exists(page):
    modules = re.findall(rf"python -m ((?:{FOLDERS})[\w.]*\w)", page.read_text())
    paths = {module: ROOT / module.replace(".", "/") for module in modules}
    assert [m for m, path in paths.items() if not (path.with_suffix(".py").exists() or path.is_dir())] == []


def paths_in_tables():
    """A table with the heading "Path under `folder/`" names paths in that folder."""
    for table in re.findall(r"(?:^\|.*\n)+", prose(ROOT / "docs/development.md"), re.MULTILINE):
        heading, _, rows = table.partition("\n")
        if folder := re.search(r"under `(.+?)`", heading):
            yield from (ROOT / folder[1] / path for path in re.findall(r"`([\w/]+(?:\.py|/))`", rows))


def test_every_path_in_the_development_tables_exists():
    assert [str(path) for path in paths_in_tables() if not path.exists()] == []


def test_the_development_tables_name_every_folder_of_the_package_and_the_planner():
    folders = [*ROOT.glob("clusterman/*/__init__.py"), *ROOT.glob("clusterman/planner/*/__init__.py")]
    assert {file.parent for file in folders} - set(paths_in_tables()) == set()
