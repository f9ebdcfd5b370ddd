"""The examples in the docs run."""

import pytest

from pages import examples, run_page
from samples import ROOT

PAGES = examples(with_framework=False)


def test_the_examples_are_found():
    assert "python.md" in PAGES


def test_the_readmes_cpp_example_is_the_quickstart():
    quickstart = (ROOT / "examples/quickstart.cpp").read_text()
    assert f"```cpp\n{quickstart}```" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("name", PAGES)
def test_page(name):
    run_page(name, PAGES[name])
