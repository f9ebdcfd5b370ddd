"""The header and the library, as a C compiler and a linker see them."""

import re
import subprocess
from pathlib import Path

import binding
import c_api

FUNCTIONS = set(re.findall(r"\b(pullback_\w+)\(", binding.HEADER))
EVERY_OP = Path(__file__).with_name("every_op.c")


def test_a_c99_program_calls_every_function(tmp_path):
    assert set(re.findall(r"\b(pullback_\w+)\(", EVERY_OP.read_text())) == FUNCTIONS
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsanitize=address"]
    flags = binding.pkg_config("--cflags", "--libs", "pullback")
    subprocess.run(["cc", *strict, EVERY_OP, *flags, "-lm", "-o", tmp_path / "run"], check=True)
    (version,) = binding.pkg_config("--modversion", "pullback")
    assert subprocess.check_output(tmp_path / "run", text=True).startswith(f"pullback {version},")


def test_the_library_exports_the_header_and_nothing_else():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", binding.PATH], text=True)
    assert {line.split()[-1] for line in symbols.splitlines()} == FUNCTIONS


def test_the_generated_files_follow_the_schemas():
    stale = [path.name for path, text in c_api.generated().items() if path.read_text() != text]
    assert not stale, "run tools/c_api.py"
