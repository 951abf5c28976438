"""The manual's links lead somewhere, and it names every setting."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))
# The server's processes pass these to each other.
INTERNAL_SETTINGS = {"GOGH_WEB_PROCESS"}

SOURCE_PATH = re.compile(r"`((?:agents|gogh_web|scheduler|tests)/[\w./]+)`")


def test_every_path_that_the_manual_names_exists():
    named = {path for page in PAGES for path in SOURCE_PATH.findall(page.read_text())}
    assert len(named) > 30
    assert [path for path in sorted(named) if not (ROOT / path).exists()] == []


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_and_anchor_resolves():
    found = [(page, link) for page in [README, *PAGES] for link in links(page)]
    assert len(found) > len(PAGES)
    assert [f"{page.name}: {link}" for page, link in found if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES} - set(links(README)) == set()


def test_every_variable_that_the_server_names_is_documented():
    sources = (ROOT / "gogh_web").rglob("*.py")
    named = {name for path in sources for name in re.findall(r'"(GOGH_\w+)"', path.read_text())}
    documented = {name for page in PAGES for name in re.findall(r"GOGH_\w+", page.read_text())}
    assert "GOGH_TIME_ZONE" in named
    assert named - documented - INTERNAL_SETTINGS == set()
