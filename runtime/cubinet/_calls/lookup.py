"""From a call's arguments to its plan and their addresses: most of what a call costs the host.

There are three ways, from the quickest. PyTorch's tensor guard knows the latest calls again in one
step. A dictionary holds the plans of recent layouts. And for sizes that were not seen before, a
recording of `make_plan` gives the plan without running the checks' own code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

from .._arrays.interchange import Layout
from .._arrays.kinds import KINDS, view_each
from .._arrays.torch_internals import guard_tensors, is_autograd_on
from .._errors import ArgumentError
from .._loader.catalog import Catalog, check_catalog
from .._loader.parameters import picker
from .checks import checked_option
from .declaration import Option, Scale
from .definition import Definition
from .plan import Plan, make_plan, run_plan
from .repetition import Repeat, run_repeatably
from .tracing import Specialised, Symbolic

_MOST_SETTINGS = 1024
_MOST_PLANS = 512  # of each setting: an engine has a few hundred batch sizes and table widths
# They are tried in turn. A model's layers have few shapes, and a step changes them all.
_MOST_GUARDS = 4


# A TensorGuard's members, its plan and the layouts. A plain tuple unpacks the quickest.
_Guarded = tuple[Callable[..., bool], Callable[[Any], int], bool, Plan, tuple[Layout, ...]]


class _Setting:
    """The calls with one catalog and one set of options."""

    __slots__ = ("guards", "options", "plans")

    def __init__(self, options: tuple[Any, ...]) -> None:
        self.options = options  # checked
        self.plans: dict[tuple[Layout, ...], Plan] = {}
        self.guards: tuple[_Guarded, ...] = ()  # the latest first


def sort_arguments(
    definition: Definition, values: Sequence[Any]
) -> tuple[dict[str, int], dict[str, int]]:
    """The places among `values` of the arrays that are given, and of the options, by name."""
    arrays, options = {}, {}
    for place, (name, declared) in enumerate(definition.arguments.items()):
        value = values[place]
        is_number = value is None or isinstance(value, Real | Symbolic)
        if isinstance(declared, Option) or (isinstance(declared, Scale) and is_number):
            options[name] = place
        elif value is not None:
            arrays[name] = place
        elif name in definition.required:
            raise ArgumentError(f"{name} must be an array, not None")
    return arrays, options


class Lookup:
    """The plans of an operation's calls whose arguments have the same Python types."""

    def __init__(self, definition: Definition, values: Sequence[Any]) -> None:
        arrays, options = sort_arguments(definition, values)
        # The types have shown which options are None, so no call need look at those again.
        absent = [name for name, place in options.items() if values[place] is None]
        for name in absent:
            checked_option(name, definition.arguments[name], None)
            del options[name]
        self._arrays_of = picker([*arrays.values()])
        self._options_of = picker([*options.values()])
        self._declared_options = [(name, definition.arguments[name]) for name in options]
        self._names = [*arrays]
        kinds = {KINDS[type(values[place])] for place in arrays.values()}
        self._view_all = kinds.pop().viewer() if len(kinds) == 1 else view_each
        self._make_plan = Specialised(
            partial(make_plan, definition, [*arrays], [*options, *absent])
        )
        self._settings: dict[tuple[Any, ...], _Setting] = {}

    def run(self, values: tuple[Any, ...], catalog: Catalog, stream: Any) -> Any:
        arrays, options = self._arrays_of(values), self._options_of(values)
        try:
            setting = self._settings[catalog, options]
        except (KeyError, TypeError):
            setting = self._setting(catalog, options)
        for matches, address_of, has_gradients, plan, layouts in setting.guards:
            if matches(*arrays) and not (has_gradients and is_autograd_on()):
                return run_plan(plan, arrays, layouts, [*map(address_of, arrays)], stream)

        addresses, layouts = self._view_all(arrays, self._names)
        if (known := setting.plans.get(layouts)) is None:
            known = self._new_plan(setting, catalog, layouts)
        elif guard := guard_tensors(arrays):  # which is worth its cost once the layouts recur
            setting.guards = ((*guard, known, layouts), *setting.guards[: _MOST_GUARDS - 1])
        return run_plan(known, arrays, layouts, addresses, stream)

    def run_repeatably(
        self, values: tuple[Any, ...], catalog: Catalog, changing: Sequence[str]
    ) -> Repeat:
        tensors, setting = self._arrays_of(values), self._setting(catalog, self._options_of(values))
        _, layouts = self._view_all(tensors, self._names)
        plan = setting.plans.get(layouts) or self._new_plan(setting, catalog, layouts)
        return run_repeatably(plan, tensors, layouts, [*map(self._names.index, changing)])

    def _new_plan(self, setting: _Setting, catalog: Catalog, layouts: tuple[Layout, ...]) -> Plan:
        if len(setting.plans) >= _MOST_PLANS:
            setting.plans.clear()
        plan: Plan = self._make_plan(catalog, layouts, setting.options)
        setting.plans[layouts] = plan
        return plan

    def _setting(self, catalog: Catalog, options: tuple[Any, ...]) -> _Setting:
        check_catalog(catalog)
        checked = tuple(
            checked_option(name, declared, value)
            for (name, declared), value in zip(self._declared_options, options, strict=True)
        )
        if len(self._settings) >= _MOST_SETTINGS:
            self._settings.clear()
        return self._settings.setdefault((catalog, checked), _Setting(checked))
