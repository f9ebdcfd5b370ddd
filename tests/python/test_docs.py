"""The examples in the docs run."""

import pytest

from pages import examples, run_page

PAGES = examples(with_framework=False)


def test_the_examples_are_found():
    assert "python.md" in PAGES


@pytest.mark.parametrize("name", PAGES)
def test_page(name):
    run_page(name, PAGES[name])
