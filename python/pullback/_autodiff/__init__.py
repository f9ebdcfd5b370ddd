"""What PyTorch, JAX and Paddle each need to know about an op, written once for all three."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import UnionType
from typing import Any

from pullback._autodiff.elementwise import Fused, Swiglu
from pullback._autodiff.linear import Expand, ExpandAs, Tril, Triu
from pullback._autodiff.norms import Cdist, Dist, Nearest, PNorm
from pullback._autodiff.op import Op

OPS: dict[str, type[Op]] = {
    op.name: op for op in (Swiglu, Fused, PNorm, Dist, Cdist, Nearest, Tril, Triu, Expand, ExpandAs)
}


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """For the import of a framework."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"pullback.{extra} needs {error.name}: install the extra pullback[{extra}]"
        raise ImportError(advice, name=error.name) from error


def either(op: str, default: Any, **spellings: Any) -> Any:
    """The value of an argument that has two names."""
    given = [value for value in spellings.values() if value is not default]
    if len(given) > 1:
        raise TypeError(f"{op}: {' and '.join(spellings)} are one argument, got both")
    return given[0] if given else default


def check_operands(op: str, operands: Iterable[object], accepted: UnionType) -> None:
    for value in operands:
        if not isinstance(value, accepted):
            kind = type(value).__name__
            raise TypeError(f"{op}: an operand must be a tensor or a number, got {kind}")


def shape_argument(y: object) -> tuple[int, ...]:
    """The shape that expand_as is asked for."""
    if not hasattr(y, "shape"):
        raise TypeError(
            f"expand_as: y must be an array or a pullback.Shape, got {type(y).__name__}"
        )
    return tuple(y.shape)
