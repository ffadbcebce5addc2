import re

import pytest

from tests import ROOT
from tests.support.command import warploom
from tests.support.samples import PAGES, run_page, samples_of


@pytest.mark.parametrize("page", [page for page in PAGES if samples_of(page)], ids=lambda page: page.name)
def test_the_samples_run(page, tmp_path):
    run_page(page, tmp_path, gpu=False)


def test_links_lead_to_files():
    def links(page):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
        return re.findall(r"\]\(([^)#:]+)[)#]", prose)

    assert [f"{page.name}: {link}" for page in PAGES for link in links(page) if not (page.parent / link).exists()] == []


def test_the_readme_shows_what_its_command_generates():
    samples = samples_of(ROOT / "README.md")
    at = next(at for at, sample in enumerate(samples) if sample.language == "cuda")
    _, verb, file, *options = samples[at - 1].code.split()
    assert "".join(samples[at].code.split()) in "".join(warploom(verb, ROOT / file, *options).stdout.split())


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
