"""What a build picks by itself: XLA's headers, whether to use nvcc, and the cards to build for."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from samples import ROOT

SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
NVCC = shutil.which("nvcc")
needs_nvcc = pytest.mark.skipif(NVCC is None, reason="needs nvcc")


class Build:
    """A build folder, and a folder of fake programs at the front of its PATH."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "build"
        self.programs = folder / "bin"
        self.programs.mkdir()

    def fake(self, name: str, script: str) -> Path:
        program = self.programs / name
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        return program

    def configure(self, *options: str) -> str:
        """CMake's messages, on one line."""
        environment = {k: v for k, v in os.environ.items() if k not in ("CUDAARCHS", "CUDACXX")}
        environment["PATH"] = f"{self.programs}{os.pathsep}{environment['PATH']}"
        command = ["cmake", f"-S{ROOT}", f"-B{self.folder}", "-GNinja", "-DBUILD_TESTING=OFF"]
        output = subprocess.check_output(
            [*command, *options], env=environment, stderr=subprocess.STDOUT, text=True
        )
        return " ".join(output.split())

    def found(self, pattern: str) -> set[str]:
        """The matches in the commands that would build the library."""
        return set(re.findall(pattern, (self.folder / "build.ninja").read_text()))


@pytest.fixture
def build(tmp_path: Path) -> Build:
    return Build(tmp_path)


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_an_install_takes_the_headers_of_the_oldest_jax(python: str) -> None:
    (supported,) = Requirement(*SETTINGS["project"]["optional-dependencies"]["jax"]).specifier
    (pin,) = (
        specifier
        for jaxlib in map(Requirement, SETTINGS["tool"]["scikit-build"]["build"]["requires"])
        if jaxlib.marker.evaluate({"python_version": python})
        for specifier in jaxlib.specifier
    )
    assert (pin.operator, Version(pin.version)) == ("==", Version(supported.version))


def test_a_checkout_is_not_held_to_the_oldest_jax() -> None:
    lines = subprocess.check_output([sys.executable, ROOT / "tools/requirements.py"], text=True)
    (jaxlib,) = (r for r in map(Requirement, lines.splitlines()) if r.name == "jaxlib")
    assert jaxlib.specifier.contains("99")


@needs_nvcc
def test_an_nvcc_without_cpp20_gives_a_cpu_build(build: Build) -> None:
    banner = "Cuda compilation tools, release 11.8, V11.8.89"
    build.fake("nvcc", f'[ "$1" = --version ] && echo "{banner}" || exec "{NVCC}" "$@"')
    assert "CPU alone: the GPU kernels need nvcc 12 or later" in build.configure()
    assert build.found(r"absent\.cpp|move\.cu") == {"absent.cpp"}


@needs_nvcc
def test_nvidia_gets_the_oldest_ptx_and_code_for_the_cards_present(build: Build) -> None:
    code = r"code=\[([\w,]+)\]"
    build.fake("nvidia-smi", "echo It could not communicate with the driver; exit 9")
    build.configure()
    assert build.found(code) == {"compute_75"}

    # Two alike, one that is too old, and one that is newer than the toolkit.
    build.fake("nvidia-smi", r"printf '8.6\n9.0\n8.6\n6.1\n99.0\n'")
    build.configure()
    assert build.found(code) == {"compute_75", "sm_86", "sm_90"}

    build.configure("-DCMAKE_CUDA_ARCHITECTURES=80-real")
    assert build.found(code) == {"sm_80"}


@needs_nvcc
def test_a_toolkit_that_cmake_3_25_1_trips_over(build: Build) -> None:
    (build.programs / "FindCUDAToolkit.cmake").write_text("""
        if(CMAKE_MINIMUM_REQUIRED_VERSION VERSION_GREATER_EQUAL 3.25)
          message(FATAL_ERROR "could not find TARGET CUDA::nvToolsExt")
        endif()
        include(${CMAKE_ROOT}/Modules/FindCUDAToolkit.cmake)
    """)
    build.configure(f"-DCMAKE_MODULE_PATH={build.programs}")
    assert build.found(r"absent\.cpp|move\.cu") == {"move.cu"}


@pytest.mark.parametrize(
    ("script", "expected"),
    [("true", {"gfx90a", "gfx942"}), ('case "$*" in *gfx942*) exit 1;; esac', {"gfx90a"})],
)
def test_amd_gets_the_mi300_if_hipcc_knows_it(
    build: Build, script: str, expected: set[str]
) -> None:
    runtime = build.fake("libamdhip64.so", "")
    build.fake("hipcc", script)
    build.configure("-DPULLBACK_HIP=ON", f"-DPULLBACK_HIP_RUNTIME={runtime}")
    assert build.found(r"--offload-arch=(\w+)") == expected


def test_run_lists_its_commands():
    listing = subprocess.run([ROOT / "run"], capture_output=True, text=True, check=True)
    assert listing.stderr == ""
    commands = dict(line.split(maxsplit=1) for line in listing.stdout.splitlines()[1:])
    assert commands["test"] == "Runs the C++ and NumPy tests."
    assert all((ROOT / "scripts" / name).is_file() for name in commands)
