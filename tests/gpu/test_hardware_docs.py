import pytest

from tests.support.samples import PAGES, run_page, samples_of

WITH_GPU_SAMPLES = [page for page in PAGES if any(sample.note == "needs a GPU" for sample in samples_of(page))]


@pytest.mark.parametrize("page", WITH_GPU_SAMPLES, ids=lambda page: page.name)
def test_the_samples_run(page, tmp_path, hardware):
    run_page(page, tmp_path, gpu=hardware)
