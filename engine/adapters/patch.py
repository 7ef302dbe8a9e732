"""The one way in which adapters patch a library's functions and methods.

def _send(method, client, request):
    ...  # describe the call, or else:
    return method(client, request)

wrap(module.Client, "send", _send)
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias
from weakref import WeakSet

from replay_engine.capture.boundary import capture_is_active

Around: TypeAlias = Callable[..., Any]
"""A wrapper. It is called with the original function, followed by that function's arguments."""

_wrappers: WeakSet[Any] = WeakSet()


def wrap(owner: Any, name: str, around: Around, *, always: bool = False) -> None:
    """Replaces `owner.name` with a function that calls `around`. Wrapping twice has no effect.

    Outside runs and replays the original is called directly, unless `always` is set.
    """
    original = inspect.getattr_static(owner, name)
    if isinstance(original, classmethod):
        setattr(owner, name, classmethod(_wrapped(original.__func__, around, always)))
    elif original not in _wrappers:
        setattr(owner, name, _wrapped(original, around, always))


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

    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[method-assign,assignment]
    kinds = [base]
    for kind in kinds:
        patch(kind)
        kinds += type.__subclasses__(kind)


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
