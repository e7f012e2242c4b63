"""The `[budgets]` of a matrix: limits for every family, and for single ones."""

from typing import Annotated

import msgspec

from ..files import Table, convert

Limit = Annotated[int, msgspec.Meta(ge=0)] | None


class Limits(msgspec.Struct, frozen=True, omit_defaults=True):
    """The most that a kernel, a cubin and all cubins together may use."""

    registers: Limit = None
    shared_bytes: Limit = None
    spill_bytes: Limit = None
    stack_bytes: Limit = None
    cubin_bytes: Limit = None
    catalog_bytes: Limit = None

    def stated(self) -> dict[str, int]:
        limits = ((key, getattr(self, key)) for key in Limits.__struct_fields__)
        return {key: limit for key, limit in limits if limit is not None}


class Budgets(Limits, frozen=True, omit_defaults=True):
    families: dict[str, Limits] = {}

    def own(self, family: str) -> dict[str, int]:
        return self.families.get(family, Limits()).stated()

    def of(self, family: str) -> dict[str, int]:
        """A family's own limits outrank the general ones, key by key."""
        return self.stated() | self.own(family)


def read_budgets(table: object, path: object) -> Budgets:
    tables: Table = {}
    if isinstance(table, dict):
        tables = {key: value for key, value in table.items() if isinstance(value, dict)}
        table = {key: value for key, value in table.items() if key not in tables}
    general = convert(table, Limits, f"{path}: [budgets]")
    own = {name: convert(t, Limits, f"{path}: [budgets.{name}]") for name, t in tables.items()}
    return Budgets(**general.stated(), families=own)
