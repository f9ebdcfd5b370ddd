# Shared by the scripts behind ./run. Source it.
# shellcheck shell=bash

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root"
python=$root/.venv/bin/python
# Options for pip. That of Debian 12 does not know their short form, -C.
for_the_cpu=(--config-settings={build-dir=build/wheel,cmake.define.PULLBACK_CUDA=OFF})

say() { printf '\n== %s\n' "$*"; }

# Installs those of these Debian packages that are missing.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu, so see to it that your system's versions are installed: $*"
    return
  fi
  local missing=() package sudo=()
  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing system packages: ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    "${missing[@]}" >/dev/null
}

# Makes .venv, with what the package needs to build and run, and these extras of pyproject.toml.
need_python() {
  if [[ ! -x $python ]]; then
    # The system's Python comes in parts, and another is whole.
    [[ $(command -v python3) =~ ^(/usr)?/bin/|^$ ]] && need_packages python3-venv python3-dev
    say "Making a virtual environment in .venv"
    python3 -m venv .venv
  fi
  local requirements stamp
  mapfile -t requirements < <("$python" tools/requirements.py "$@")
  stamp=.venv/has-$(printf '%s\n' "${requirements[@]}" | cksum | cut -d' ' -f1)
  [[ -e $stamp ]] && return
  say "Installing into .venv: ${requirements[*]}"
  "$python" -m pip install --quiet --disable-pip-version-check "${requirements[@]}"
  touch "$stamp"
}

# The compiler, CMake and Highway. With ccache, the builds of several commands share their objects.
need_toolchain() {
  need_packages g++ cmake ninja-build ccache libhwy-dev libdlpack-dev
  if command -v ccache >/dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
    export CCACHE_BASEDIR=$root
  fi
  export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}
}

# Builds the Python package for the CPU and installs it into .venv, with these extras.
need_pullback() {
  need_toolchain
  need_python "$@"
  say "Building pullback and installing it into .venv (the first build takes a few minutes)"
  "$python" -m pip install --quiet --disable-pip-version-check --no-build-isolation --no-deps . \
    "${for_the_cpu[@]}"
}

# Installs the library for the CPU into build/installed, where pkg-config and the loader then look.
need_c_library() {
  need_toolchain
  need_packages pkg-config
  say "Building pullback and installing it into build/installed"
  cmake -S . -B build/c -G Ninja -DBUILD_TESTING=OFF -DPULLBACK_CUDA=OFF -DPULLBACK_C_API=ON \
    -DCMAKE_INSTALL_LIBDIR=lib >/dev/null
  cmake --build build/c
  cmake --install build/c --prefix build/installed >/dev/null
  export PKG_CONFIG_PATH=$root/build/installed/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
  export LD_LIBRARY_PATH=$root/build/installed/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# What the C++ tests and benchmarks need.
need_test_libraries() {
  need_toolchain
  need_packages libgtest-dev libbenchmark-dev nlohmann-json3-dev
}

# Configures a preset, and builds these of its targets.
build_preset() {
  say "Building ${*:2} in build/$1"
  cmake --preset "$1" >/dev/null
  cmake --build "build/$1" --target "${@:2}"
}

# Runs the C++ tests of a preset's build.
test_preset() {
  say "C++ tests in build/$1${PULLBACK_TEST_GUARD_PAGES:+, with inputs that end at an unmapped page}"
  ctest --test-dir "build/$1" --tests-regex '^cpu' --no-tests=error --output-on-failure \
    --parallel "$CMAKE_BUILD_PARALLEL_LEVEL"
}

# Builds these programs of the C example into build/language-model, beside a text to train on.
need_language_model() {
  need_c_library
  need_packages libopenblas-openmp-dev python3
  local source name flags
  read -ra flags < <(pkg-config --cflags --libs pullback openblas)
  [[ ${PULLBACK_WERROR:-} == ON ]] && flags+=(-Werror)
  mkdir -p build/language-model
  for source; do
    name=${source##*/}
    "${CC:-cc}" -std=c99 -O2 -fopenmp -fno-math-errno -Wall -Wextra "$source" "${flags[@]}" -lm \
      -o "build/language-model/${name%.c}"
  done
  python3 -c 'from pydoc_data.topics import topics; print(*topics.values())' \
    >build/language-model/python-reference.txt
}
