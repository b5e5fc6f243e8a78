"""Fields of a frozen dataclass whose values are computed when they are first read.

xaidiff's results offer things that are slow to make and that many callers never look at, such as
heat maps and large pictures. With this module they are still plain attributes:

    @lazy_fields("heat_map")
    @dataclass(frozen=True)
    class Example:
        heat_map: np.ndarray | None = None

    example = Example(heat_map=later(compute_heat_map))  # nothing is computed yet
    example.heat_map  # computed now, and kept

`functools.cached_property` would not do, because the same field must also accept a finished value,
as when a result is read from disk.
"""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


def lazy_fields(*names: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that lets these fields hold a placeholder from `later`.

    Each of the fields must have a default value.
    """

    def decorate(cls: type[T]) -> type[T]:
        for name in names:
            setattr(cls, name, _LazyField(name, getattr(cls, name)))
        return cls

    return decorate


def later(compute: Callable[[], T]) -> T:
    """Return a placeholder for a lazy field.

    Its declared type is that of the computed value, because code that reads the field only ever
    gets that value.
    """
    return cast(T, _Deferred(compute))


def replace_lazily(instance: T, **changes: Any) -> T:
    """Do what `dataclasses.replace` does, without computing the lazy fields."""
    return type(instance)(**(vars(instance) | changes))


class _Deferred(Generic[T]):
    """A value that is computed once, even if several threads ask for it."""

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute: Callable[[], T] | None = compute
        self._lock = threading.Lock()

    def get(self) -> T:
        with self._lock:
            if self._compute is not None:
                self._value = self._compute()
                self._compute = None  # this frees whatever the function held, such as networks
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a deep copy or a pickle hold the value, and not the function."""
        return _identity, (self.get(),)


def _identity(value: T) -> T:
    return value


class _LazyField:
    """A descriptor that replaces a `_Deferred` with its value when the field is read."""

    def __init__(self, name: str, default: object) -> None:
        self._name = name
        self._default = default

    def __get__(self, instance: object, owner: type) -> object:
        if instance is None:
            return self._default
        fields = vars(instance)
        value = fields[self._name]
        if isinstance(value, _Deferred):
            value = value.get()
            fields[self._name] = value
        return value

    def __set__(self, instance: object, value: object) -> None:
        vars(instance)[self._name] = value
