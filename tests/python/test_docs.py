"""The examples in the docs run, and the signatures that they show are the real ones."""

import inspect
import re

import pytest

import pullback
from blocks import blocks_of
from pages import MANUAL, examples, run_page
from samples import ROOT

PAGES = examples(with_framework=False)
COMPILED = [
    "examples/quickstart.cpp",
    "tests/cpp/cpu/manual_test.cpp",
    "tests/gpu/runtime_test.cpp",
]


def test_the_examples_are_found():
    assert "python.md" in PAGES


@pytest.mark.parametrize("name", PAGES)
def test_page(name):
    run_page(name, PAGES[name])


def test_every_cpp_example_is_in_a_program_that_the_tests_run():
    programs = "".join("".join((ROOT / path).read_text().split()) for path in COMPILED)
    blocks = [block for page in MANUAL for block in blocks_of(page, "cpp")]
    assert blocks
    assert [block for block in blocks if "".join(block.split()) not in programs] == []


def test_the_signatures_in_the_op_reference():
    text = (ROOT / "docs/ops.md").read_text()
    shown = re.findall(r"^(?:\| `)?(\w+)\(([^+()]*)\)", text, re.MULTILINE)
    shown = [(name, parameters) for name, parameters in shown if name in pullback.__all__]
    assert len(shown) >= 20
    for name, parameters in shown:
        real = inspect.signature(getattr(pullback, name)).parameters.values()
        assert re.findall(r"\w[^,]*", parameters) == [
            str(parameter.replace(annotation=parameter.empty))
            for parameter in real
            if parameter.name not in ("out", "needs", "accumulate")
        ]
