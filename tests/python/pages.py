"""The examples in the README and the docs."""

import re

from blocks import blocks_of
from samples import ROOT

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FRAMEWORK = re.compile(r"\b(?:import|from) (?:pullback\.)?(?:torch|jax|paddle)\b")


def examples(*, with_framework):
    """For each page, its blocks. A block that follows one with a framework may use it too."""
    pages = {}
    for path in MANUAL:
        blocks = blocks_of(path, "python")
        plain = next((i for i, code in enumerate(blocks) if FRAMEWORK.search(code)), len(blocks))
        if blocks[plain:] if with_framework else blocks[:plain]:
            pages[path.name] = blocks if with_framework else blocks[:plain]
    return pages


def run_page(name, blocks):
    """The blocks of a page share their variables."""
    variables = {"__name__": "__main__"}
    for number, code in enumerate(blocks, 1):
        exec(compile(code, f"{name}, example {number}", "exec"), variables)
