"""A team's own steps, found by entry point."""

from collections.abc import Callable, Collection
from copy import deepcopy
from typing import Any

from cuvee.core.errors import BlendError, CuveeError
from cuvee.curation.sample import Sample
from cuvee.spec.curation import ENTRY_POINTS, installed_plugins
from cuvee.spec.reasons import RowError


def load_plugin(name: str, settings: dict[str, Any]) -> Any:
    if name not in installed_plugins():
        hint = f"install the package with that `{ENTRY_POINTS}` entry point, on every worker"
        raise BlendError(f"step `{name}` is not installed", hint)
    try:
        step = installed_plugins()[name].load()(**settings)
    except Exception as error:
        message = f"step `{name}` cannot be set up: {type(error).__name__}: {error}"
        raise BlendError(message, "check its settings") from None
    if not (callable(step) and str(getattr(step, "version", None) or "")):
        message = f"step `{name}` needs a `__call__` and a `version`"
        raise BlendError(message, "change the version whenever its results would change")
    return step


def plugin_step(
    name: str, settings: dict[str, Any], version: str
) -> Callable[[Sample], str | None]:
    step = load_plugin(name, settings)
    if str(step.version) != version:
        message = f"step `{name}` has version {step.version} here, but the run began with {version}"
        raise BlendError(message, "install the same version on every worker")
    declared = getattr(step, "columns", ())

    def check(sample: Sample) -> str | None:
        view = _View(sample, declared)
        try:
            verdict = step(view)
            if not isinstance(verdict, str | None):
                raise TypeError(f"it returned {verdict!r}, and not a reason or None")
            view.require_untouched()
        except (RowError, CuveeError, MemoryError):
            raise
        except Exception as error:
            message = f"step `{name}` failed: {type(error).__name__}: {error}"
            raise BlendError(message, "correct the step, and change its `version`") from None
        return verdict

    return check


class _View:
    """A sample that only `rewrite` can change. Any other change would be lost, or go uncounted."""

    def __init__(self, sample: Sample, declared: Collection[str]) -> None:
        vars(self).update(_sample=sample, _declared=declared, _lent={})

    def column(self, name: str) -> Any:
        # An undeclared column is never read from the file, and would pass for null.
        if name not in self._declared:
            raise LookupError(f"`{name}` is not among its `columns`")
        return self._sample.column(name)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._sample, name)
        if name in ("messages", "tools") and id(value) not in self._lent:
            self._lent[id(value)] = (name, value, deepcopy(value))
        return value

    def __setattr__(self, name: str, value: object) -> None:
        raise _read_only(name)

    def require_untouched(self) -> None:
        for name, value, before in self._lent.values():
            if value != before:
                raise _read_only(name)


def _read_only(name: str) -> AttributeError:
    return AttributeError(f"`sample.{name}` is read-only; change a row with `sample.rewrite`")
