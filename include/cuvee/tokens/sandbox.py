"""Jinja's sandbox for untrusted templates, with short cuts where its answer is known.

Its checks on every attribute and call take half the time of rendering. Each short cut is for an
exact built-in type, and gives what the full check would give.
"""

from types import BuiltinMethodType
from typing import Any

from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from cuvee.tokens.time_limit import check_deadline, require_small_result

_DICT_ATTRIBUTES = frozenset(dir(dict))
_HARMLESS = {
    dict: frozenset({"get", "items", "keys", "values"}),
    str: frozenset(name for name in dir(str) if not name.startswith(("_", "format"))),
    LoopContext: frozenset(
        {"index", "index0", "first", "last", "length", "revindex", "previtem", "nextitem"}
    ),
}


class Sandbox(ImmutableSandboxedEnvironment):
    """The environment in which chat templates run. They can read a row, and change nothing."""

    intercepted_binops = frozenset({"*", "**"})

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.globals |= {"dict": _DictMaker(), "namespace": _PublicNamespace}

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up `obj.attribute`, without Jinja's checks where it is known to be harmless."""
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if attribute in _HARMLESS.get(kind, ()):
            return getattr(obj, attribute)
        if kind is _PublicNamespace:
            value = vars(obj).get(attribute)
            if type(value) in (int, bool, str):
                return value
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function for a template. Any that could be a macro looks at the clock first."""
        if function is _PublicNamespace or (
            type(function) is BuiltinMethodType and type(function.__self__) in (str, dict)
        ):
            # Jinja adds these to calls in loops and blocks, for functions that want the context.
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return function(*args, **kwargs)
        check_deadline(context)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Work out `*` or `**`, unless the result would be huge."""
        require_small_result(operator, left, right)
        return super().call_binop(context, operator, left, right)


class _DictMaker:
    """`dict`, without the class, whose unbound methods could mutate what the sandbox guards."""

    def __call__(self, *pairs: Any, **items: Any) -> dict[Any, Any]:
        return dict(*pairs, **items)

    def fromkeys(self, keys: Any, value: Any = None) -> dict[Any, Any]:
        return dict.fromkeys(keys, value)


class _PublicNamespace(Namespace):
    """A namespace that cannot pose as another object by setting its special attributes.

    Its values are ordinary attributes. Jinja's own runs Python code for every look-up, even for
    those of `isinstance`.
    """

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *pairs: Any, **items: Any) -> None:
        for name, value in dict(*pairs, **items).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a template may not set `{name}`")
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"
