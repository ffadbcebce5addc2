"""`explain --html`, as a browser lays it out."""

import html
import json
import re
import shutil
import subprocess

import pytest

import warploom
from tests.support import command

SOURCE = """
kernel product(a: bf16[M, K], b: bf16[N, K]) -> (c: bf16[M, N]) {
  # </pre><script>document.title = "broken"</script> & <img src=absent.png>
  c[m, n] = sum(a[m, k] * b[n, k] for k)
}
"""
SETTINGS = {"tile": "128x128x32", "band": 2, "swap": "off", "split_k": 1}
SIZES = {"M": 640, "N": 512, "K": 256}

MEASURE = """<script>
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const [math, code] = all('.beside section').map(section => section.getBoundingClientRect());
document.body.textContent = JSON.stringify({
  title: document.title,
  math: document.querySelector('.math').textContent,
  beside: math.right <= code.left && math.top == code.top,
  overflows: document.documentElement.scrollWidth > innerWidth,
  loads: all('[src], [href]').length,
  cells: all('td').map(cell => cell.textContent),
  figures: all('figure').map(figure => ({
    caption: figure.querySelector('figcaption').textContent,
    width: figure.querySelector('svg').getBoundingClientRect().width,
    labels: all('text', figure).map(label => label.textContent),
  })),
});
</script>"""


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    folder = tmp_path_factory.mktemp("page")
    source, page = folder / "product.loom", folder / "page.html"
    source.write_text(SOURCE)
    flags = [f"--set={k}={v}" for k, v in SETTINGS.items()] + [f"--size={k}={v}" for k, v in SIZES.items()]
    command.warploom("explain", source, "--target=sm_80", *flags, "--html", page)
    page.write_text(page.read_text() + MEASURE)
    browser = "chromium --headless --no-sandbox --disable-background-networking --window-size=1200,900 --dump-dom"
    words = [*browser.split(), f"--user-data-dir={folder / 'profile'}", page.as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1].strip()))


def test_the_page_holds_the_math_the_decisions_and_the_pictures(shown):
    assert (shown["title"], shown["math"].strip(), shown["loads"]) == ("product for sm_80", SOURCE.strip(), 0)
    assert shown["beside"]
    assert not shown["overflows"]
    assert "tile=128x128x32" in shown["cells"]

    assert all(figure["width"] > 100 for figure in shown["figures"])
    tile, order, accumulator, _, _, roofline = shown["figures"]
    assert "32 terms to a tile of 128" in tile["caption"]
    # Bands of two rows are walked column by column, and the last is shorter.
    assert " ".join(order["labels"]) == "0 2 4 6 1 3 5 7 8 10 12 14 9 11 13 15 16 17 18 19"
    assert " ".join(accumulator["labels"][:12]) == "0 0 1 1 2 2 3 3 4 4 5 5"
    assert "At 134.7 operations a byte" in roofline["caption"]


def test_a_notebook_shows_the_same_page_in_a_frame():
    page = warploom.kernel(SOURCE, target="sm_80", set=SETTINGS).page(sizes=SIZES)
    assert "<h2>Roofline</h2>" in page
    assert html.unescape(re.fullmatch(r'<iframe sandbox srcdoc="([^"]*)".*', page._repr_html_())[1]) == page
