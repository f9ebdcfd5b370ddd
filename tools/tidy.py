"""Runs clang-tidy on every translation unit of the project in a build folder, several at a time."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def tidy(build: Path, source: Path) -> bool:
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"-p={build}"]
    run = subprocess.run([*command, source], capture_output=True, text=True, check=False)
    print("ok    " if run.returncode == 0 else "FAILED", source.relative_to(ROOT), flush=True)
    if run.returncode != 0:
        print(run.stdout, run.stderr, flush=True)
    return run.returncode == 0


if __name__ == "__main__":
    build = Path(sys.argv[1]).resolve()
    entries = json.loads((build / "compile_commands.json").read_text())
    sources = {Path(entry["file"]) for entry in entries if "nanobind" not in entry["file"]}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda source: tidy(build, source), sorted(sources)))
    sys.exit(0 if all(passed) else 1)
