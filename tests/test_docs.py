import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_settings_reference_equals_the_generated_one():
    generated = subprocess.check_output([sys.executable, ROOT / "docs/generate_settings.py"], text=True)
    assert (ROOT / "docs/settings.md").read_text() == generated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_of_a_page_exist(page):
    text = page.read_text()
    for path in re.findall(r"`((?:lrta|pipelines|serve|tests|benchmarks)/[\w/.]*)`", text):
        assert (ROOT / path).exists(), path
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
