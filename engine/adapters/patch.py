"""Wraps a framework's functions and methods in place, those of classes yet to be defined too."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias
from weakref import WeakSet

from replay_engine.capture.boundary import scope_variable, watching

Around: TypeAlias = Callable[..., Any]
"""Called in a function's place, with that function and then its arguments."""

_wrappers: WeakSet[Any] = WeakSet()


def wrap(owner: Any, name: str, around: Around, *, always: bool = False) -> None:
    """Puts `around` in the way of a function, inside runs and replays, or else `always`."""
    original = inspect.getattr_static(owner, name)
    if isinstance(original, classmethod):
        setattr(owner, name, classmethod(_wrapped(original.__func__, around, always)))
    elif original not in _wrappers:
        setattr(owner, name, _wrapped(original, around, always))


def wrap_everywhere(base: type, arounds: Mapping[str, Around]) -> None:
    """`wrap` for these methods of every subclass, present and future."""

    def patch(kind: type) -> None:
        # Where each is defined, since a copy in a subclass could hide a sibling's override.
        for owner in kind.__mro__:
            for name, around in arounds.items():
                if inspect.isfunction(vars(owner).get(name)):
                    wrap(owner, name, functools.partial(if_instance, around))

    def if_instance(around: Around, method: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, base):
            return around(method, self, *args, **kwargs)
        return method(self, *args, **kwargs)

    own = vars(base).get("__init_subclass__")

    def init_subclass(kind: Any, /, **options: Any) -> None:
        inherited = super(base, kind).__init_subclass__  # type: ignore[arg-type]
        (own.__get__(None, kind) if own else inherited)(**options)
        patch(kind)

    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[method-assign,assignment]
    kinds = [base]
    for kind in kinds:
        patch(kind)
        kinds += type.__subclasses__(kind)


@contextmanager
def guarded() -> Iterator[None]:
    """Keeps an adapter's own failure from an agent that is recorded. A replay ends at it."""
    try:
        yield
    except Exception as error:
        if (scope := scope_variable.get()) is None:
            raise  # a replaying process: what cannot be checked must not run
        scope.handler.failed(error)


def _wrapped(original: Any, around: Around, always: bool) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        if always or watching():
            return around(original, *args, **kwargs)
        return original(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    wrapper = functools.wraps(original)(acall if inspect.iscoroutinefunction(original) else call)
    _wrappers.add(wrapper)
    return wrapper
