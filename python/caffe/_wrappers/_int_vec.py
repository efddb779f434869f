"""The type of `blob.shape`."""

from collections.abc import Iterable
from typing import Any, SupportsIndex, overload


class IntVec(list[int]):
    """A shape or a list of indices.

    It prints, compares and concatenates like a tuple, so it mixes with NumPy's shapes. It is a list
    because scripts edit the shape that they got before they pass it on; the blob is not affected.
    """

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __eq__(self, other: object) -> bool:
        return tuple(self) == tuple(other) if isinstance(other, list | tuple) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return tuple(self) != tuple(other) if isinstance(other, list | tuple) else NotImplemented

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> "IntVec": ...

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return IntVec(item) if isinstance(index, slice) else item

    def __add__(self, other: Iterable[int]) -> "IntVec":  # type: ignore[override]
        return IntVec([*self, *other])

    def __radd__(self, other: Iterable[int]) -> "IntVec":
        return IntVec([*other, *self])
