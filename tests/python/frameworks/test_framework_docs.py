"""The examples in the docs that use a framework run."""

import pytest

from pages import examples, run_page

PAGES = examples(with_framework=True)


def test_the_examples_are_found():
    assert {"pytorch.md", "jax.md", "paddle.md", "neighbours.md"} <= PAGES.keys()


@pytest.mark.parametrize("name", PAGES)
def test_page(name):
    run_page(name, PAGES[name])
