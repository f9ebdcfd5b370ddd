import pytest
from hypothesis import settings

import pullback

pytest.register_assert_rewrite("reference", "samples", "calls", "operands", "leaks")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_report_header():
    threads, gpus = pullback.get_num_threads(), pullback.gpu_count()
    return f"pullback: {pullback.instruction_set()}, {threads} threads, {gpus} GPUs"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and pullback.gpu_count() == 0:
        pytest.skip("no GPU")
