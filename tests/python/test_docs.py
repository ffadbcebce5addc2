import re

import pytest

from tests.support.samples import PAGES, run_page, samples_of


@pytest.mark.parametrize("page", [page for page in PAGES if samples_of(page)], ids=lambda page: page.name)
def test_the_samples_run(page, tmp_path):
    run_page(page, tmp_path, gpu=False)


def test_links_lead_to_files():
    def links(page):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
        return re.findall(r"\]\(([^)#:]+)[)#]", prose)

    assert [f"{page.name}: {link}" for page in PAGES for link in links(page) if not (page.parent / link).exists()] == []
