"""Prints the code blocks of a Markdown page that are in one language: all, or the one numbered."""

import re
import sys
from pathlib import Path


def blocks_of(page: Path, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


if __name__ == "__main__":
    page, language, *numbers = sys.argv[1:]
    blocks = blocks_of(Path(page), language)
    if not blocks:
        sys.exit(f"{page} has no block of {language}")
    print(*[blocks[int(number) - 1] for number in numbers] or blocks, sep="")
