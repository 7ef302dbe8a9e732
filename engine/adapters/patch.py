"""The one way in which adapters patch a library's functions and methods.

def _send(method, client, request):
    ...  # describe the call, or else:
    return method(client, request)

wrap(module.Client, "send", _send)
"""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType
from typing import Any, TypeAlias
from weakref import WeakSet

from replay_engine.capture.boundary import capture_is_active

Around: TypeAlias = Callable[..., Any]
"""A wrapper. It is called with the original function, followed by that function's arguments."""

_wrappers: WeakSet[Any] = WeakSet()
_patcher = threading.local()


def wrap(owner: Any, name: str, around: Around, *, always: bool = False) -> None:
    """Replaces `owner.name` with a function that calls `around`. Wrapping twice has no effect.

    Outside runs and replays the original is called directly, unless `always` is set.
    """
    original = inspect.getattr_static(owner, name)
    if isinstance(original, classmethod | staticmethod):
        replace_attribute(owner, name, type(original)(_wrapped(original.__func__, around, always)))
    elif original not in _wrappers:
        if isinstance(owner, type) and type(original) is not FunctionType:
            original = _as_function(original)
        replace_attribute(owner, name, _wrapped(original, around, always))


def wrap_subclasses(base: type, arounds: Mapping[str, Around]) -> None:
    """Wraps these methods in `base` and all its subclasses, present and future."""

    def patch(kind: type) -> None:
        # Wrapped in the class that defines it: a copy in a subclass could hide a mixin's override.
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

    replace_attribute(base, "__init_subclass__", classmethod(init_subclass))
    kinds = [base]
    for kind in kinds:
        patch(kind)
        kinds += type.__subclasses__(kind)


def with_attributes(original: Any, **attributes: Any) -> Any:
    """A view of an object with other values for these attributes, to pass as a method's `self`.

    All else is read from and written to the object itself, which other runs may be using.
    """
    return _ObjectView(original, attributes)


def replace_attribute(owner: Any, name: str, value: Any) -> None:
    """`setattr` on a class or a module, which is undone if the adapter stands aside."""
    if (undo := getattr(_patcher, "undo", None)) is not None:
        if name in vars(owner):
            undo.append(functools.partial(setattr, owner, name, vars(owner)[name]))
        else:
            undo.append(functools.partial(delattr, owner, name))
    setattr(owner, name, value)


@contextmanager
def collecting_undo(undo: list[Callable[[], None]]) -> Iterator[None]:
    """Adds to the list a function that undoes each patch which this thread makes in the block."""
    outer, _patcher.undo = getattr(_patcher, "undo", None), undo
    try:
        yield
    finally:
        _patcher.undo = outer


class _ObjectView:
    def __init__(self, original: Any, attributes: Mapping[str, Any]) -> None:
        object.__setattr__(self, "viewed", (original, attributes))

    def __getattribute__(self, name: str) -> Any:
        original, attributes = object.__getattribute__(self, "viewed")
        return attributes[name] if name in attributes else getattr(original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "viewed")[0], name, value)

    def __repr__(self) -> str:
        return repr(object.__getattribute__(self, "viewed")[0])


def _as_function(method: Any) -> Any:
    """Tracing libraries replace a method with a proxy, which knows `self` only if it is bound."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return method.__get__(self, self.__class__)(*args, **kwargs)

    async def acall(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await call(self, *args, **kwargs)

    return functools.wraps(method)(acall if inspect.iscoroutinefunction(method) else call)


def _wrapped(original: Any, around: Around, always: bool) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        if always or capture_is_active():
            return around(original, *args, **kwargs)
        return original(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    wrapper = functools.wraps(original)(acall if inspect.iscoroutinefunction(original) else call)
    _wrappers.add(wrapper)
    return wrapper
