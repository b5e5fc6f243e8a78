"""Fields of a frozen dataclass whose values are worked out when they are first read."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


class Later(Generic[T]):
    """A value that is made once. A copy or a pickle of it is the value itself."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make: Callable[[], T] | None = make
        self._lock = threading.Lock()

    def get(self) -> T:
        with self._lock:
            if self._make is not None:
                self._value, self._make = self._make(), None  # which lets go of the models
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return _same, (self.get(),)


def _same(value: T) -> T:
    return value


class _Field:
    def __init__(self, name: str, default: object) -> None:
        self._name, self._default = name, default

    def __get__(self, instance: object, owner: type) -> object:
        if instance is None:
            return self._default
        if isinstance(value := vars(instance)[self._name], Later):
            value = vars(instance)[self._name] = value.get()
        return value

    def __set__(self, instance: object, value: object) -> None:
        vars(instance)[self._name] = value


def lazy_fields(*names: str) -> Callable[[type[T]], type[T]]:
    """Let these fields, which have defaults, be given a `later`."""

    def decorate(cls: type[T]) -> type[T]:
        for name in names:
            setattr(cls, name, _Field(name, getattr(cls, name)))
        return cls

    return decorate


def later(make: Callable[[], T]) -> T:
    """For a lazy field, whose readers never see anything but a T."""
    return cast(T, Later(make))


def amended(instance: T, **changes: Any) -> T:
    """`dataclasses.replace`, without reading the lazy fields."""
    return type(instance)(**vars(instance) | changes)
