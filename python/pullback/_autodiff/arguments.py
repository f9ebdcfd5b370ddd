"""For the public functions of the framework modules."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import UnionType
from typing import Any

from pullback._autodiff.op import Op
from pullback._types import Arrays, Extents


@contextmanager
def needing(framework: str, package: str) -> Iterator[None]:
    """For the import of a framework. An extra of ours would send pip to PyPI's other pullback."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"pullback.{framework} needs {error.name}: pip install {package}"
        raise ImportError(advice, name=error.name) from error


def either(op: str, default: Any, **spellings: Any) -> Any:
    """The value of an argument that has two names."""
    given = [value for value in spellings.values() if value is not default]
    if len(given) > 1:
        raise TypeError(f"{op}: {' and '.join(spellings)} are one argument, got both")
    return given[0] if given else default


def check_operands(kind: type[Op], inputs: Arrays, accepted: UnionType | tuple[type, ...]) -> None:
    for name, value in zip(kind.inputs, inputs, strict=True):
        if not (isinstance(value, accepted) or (value is None and name in kind.optional_inputs)):
            got = type(value).__name__
            raise TypeError(f"{kind.name}: {name} must be a tensor or a number, got {got}")


def shape_argument(op: str, name: str, value: object) -> Extents:
    if not hasattr(value, "shape"):
        got = type(value).__name__
        raise TypeError(f"{op}: {name} must be an array or a pullback.Shape, got {got}")
    return value.shape
