"""A threaded copy of the bytes that a case must move. `./run compare` builds its library."""

import ctypes
import math
import weakref

from ..cases import Case
from ..machine import BUILD, THREADS
from . import Rival

VERSION = "memcpy or streaming stores"

_library = ctypes.CDLL(str(BUILD / "yardstick.so"))
_library.copy_create.restype = ctypes.c_void_p


class _Buffers:
    def __init__(self, traffic: int) -> None:
        self.handle = ctypes.c_void_p(_library.copy_create(ctypes.c_int64(traffic), THREADS))
        weakref.finalize(self, _library.copy_destroy, self.handle)


class _Copy(Rival):
    """It is timed in C++, with threads that never sleep."""

    def __init__(self, buffers: _Buffers, streaming: bool) -> None:
        super().__init__(step=tuple)
        self._buffers, self._streaming = buffers, streaming
        self._estimate = self._repeat(1)[0]

    def _repeat(self, repeats: int) -> list[float]:
        durations = (ctypes.c_double * repeats)()
        _library.copy_measure(self._buffers.handle, self._streaming, repeats, durations)
        return list(durations)

    def measure(self, seconds: float) -> list[float]:
        durations = self._repeat(math.ceil(seconds / 2 / self._estimate))
        self._estimate = min(durations)
        return durations


def rivals(case: Case) -> dict[str, Rival]:
    buffers = _Buffers(case.bytes_moved)
    return {"memcpy": _Copy(buffers, False), "streaming stores": _Copy(buffers, True)}
