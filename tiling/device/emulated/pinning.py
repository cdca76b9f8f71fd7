"""Which host memory is page-locked, and an array class that tells a timeline who touches it."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tiling.device.activity import Call, Kind, Memory, announce, is_heard
from tiling.emulator.regions import byte_bounds

_locked: dict[int, tuple[int, int]] = {}

# These write their first argument; the next look at no cell.
_WRITERS = {np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis}
_ONLOOKERS = {
    *(np.shape, np.ndim, np.size, np.result_type, np.shares_memory, np.may_share_memory),
    *(np.empty_like, np.zeros_like, np.ones_like, np.full_like, np.reshape, np.ravel),
    *(np.transpose, np.squeeze, np.split, np.array_split, np.moveaxis, np.expand_dims),
}


def is_pinned(host: np.ndarray) -> bool:
    low, high = byte_bounds(host)
    return any(start <= low and high <= end for start, end in list(_locked.values()))


def pin_for_good(cells: np.ndarray) -> "PinnedArray":
    """`cells.base` must own the memory."""
    key = id(cells.base)
    _locked[key] = byte_bounds(cells)
    weakref.finalize(cells.base, _locked.pop, key)
    return cells.view(PinnedArray)


@contextmanager
def pinned_for_now(host: np.ndarray) -> Iterator[None]:
    key = object()
    _locked[id(key)] = byte_bounds(host)
    try:
        yield
    finally:
        del _locked[id(key)]


class PinnedArray(np.ndarray):
    """An ordinary array, except that a timeline hears of the line that reads or writes it."""

    def __repr__(self) -> str:
        return repr(_plain(self))

    def __getitem__(self, index: Any) -> Any:
        selected = super().__getitem__(index)
        if is_heard() and not np.may_share_memory(_plain(selected), _plain(self)):
            _announce(reads=[self._part(index)])
        return selected

    def __setitem__(self, index: Any, value: Any) -> None:
        _announce([value], [self._part(index)] if is_heard() else [])
        _plain(self)[index] = value

    def fill(self, value: Any) -> None:
        self[...] = value

    def copy(self, order: Any = "C") -> Any:
        _announce([self])
        return _plain(self).copy(order)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        outputs = options.get("out", ())
        _announce(inputs, inputs[:1] if method == "at" else outputs)
        result = getattr(ufunc, method)(*_plain(inputs), **_plain(options))
        return outputs[0] if len(outputs) == 1 else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _ONLOOKERS:
            return super().__array_function__(function, types, args, kwargs)
        written = args[:1] if function in _WRITERS else [kwargs.get("out")]
        _announce(args[function in _WRITERS :], written)
        return function(*_plain(args), **_plain(kwargs))

    def _part(self, index: Any) -> Any:
        """The cells that a subscript selects, or the whole array if they form no view."""
        parts = np.index_exp[index]
        view = super().__getitem__(parts if any(p is ... for p in parts) else (*parts, ...))
        return view if np.may_share_memory(_plain(view), _plain(self)) else self


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, PinnedArray) else value


def _announce(reads: Any = (), writes: Any = ()) -> None:
    for kind, arrays in ((Kind.HOST_WRITES, writes), (Kind.HOST_READS, reads)):
        for array in arrays:
            if isinstance(array, PinnedArray) and is_heard():
                announce(Call(kind, target=Memory.of(_plain(array))))
