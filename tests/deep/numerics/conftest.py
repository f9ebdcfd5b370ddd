"""Prints the worst errors. With --page, measures PyTorch too and writes both into that page."""

import importlib
from pathlib import Path

import pytest
from worst_errors import Table

import pullback

TABLE = Table()


def pytest_addoption(parser):
    parser.addoption("--page", type=Path, help="a page whose table of errors to rewrite")


def pytest_report_header():
    return f"pullback: {pullback.__file__}, {pullback.instruction_set()}"


@pytest.fixture
def table():
    return TABLE


@pytest.fixture
def peer(request):
    """PyTorch's version of each computation, or None if it is not being measured."""
    return importlib.import_module("torch_peer") if request.config.getoption("page") else None


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    terminalreporter.write_line(TABLE.markdown())
    if (page := config.getoption("page")) and exitstatus == 0:
        peer_version = importlib.import_module("torch_peer").VERSION
        TABLE.write(page, f"Measured on {pullback.instruction_set()}, beside {peer_version}.")
