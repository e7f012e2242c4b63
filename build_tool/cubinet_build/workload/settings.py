"""Reading how a model is served, as options and `[[model]]` blocks both say it."""

from collections.abc import Callable, Iterable

from cubinet._format.spellings import AxisValue, canonical_value

from ..errors import BuildError, clipped, not_among
from ..files import listed
from .engines import ENGINES, Engine
from .models import BEAM, CONVOLUTION, DECODE, DRAFT, INDEXER, PREFILL, ROLES
from .serving import Serving

_MOST_VALUES = 20  # of one setting, since every combination is tried
# Only some servers use drafts or beams, so those are always asked for by name.
_WHOLE_MODEL = (PREFILL, DECODE, CONVOLUTION, INDEXER)

Spell = Callable[[str], str]  # names a setting in errors


def read_serving(
    spell: Spell,
    *,
    tp: int | None,
    dtype: object,
    page_size: object,
    cache_dtype: object,
    drafts: bool,
    beams: bool,
    roles: object,
    engine: str | None,
) -> Serving:
    """A setting of several values is a list of them, and a text may have several with commas."""
    chosen = _engine(engine, spell)
    lists = {"dtype": dtype, "page_size": page_size, "cache_dtype": cache_dtype}
    values = {key: _values(given, spell(key)) for key, given in lists.items()}
    for size in values["page_size"]:
        if isinstance(size, int) and size < 1:
            raise BuildError(f"{spell('page_size')} must be at least 1")
        if size == "contiguous" and chosen.is_always_paged:
            raise BuildError(f"{spell('page_size')}: {chosen.name}'s cache is always paged")
    for key, only in chosen.only_values.items():
        if other := [value for value in values[key] if value not in (only, "auto")]:
            raise BuildError(
                f"{spell(key)}: with {chosen.name} it is always {only}, never {clipped(other[0])}"
            )

    claimed = [*_roles(_values(roles, spell("roles")), spell("roles"))]
    asked = [role for role, is_asked in ((DRAFT, drafts), (BEAM, beams)) if is_asked]
    if claimed:  # else the whole model is, with whatever stands in for drafts and beams
        claimed += (role for role in asked if role in chosen.runs_as)
    return Serving(
        tp or 1,
        values["dtype"],
        values["page_size"],
        values["cache_dtype"],
        drafts=drafts and DRAFT not in chosen.runs_as,
        beams=beams and BEAM not in chosen.runs_as,
        roles=tuple(dict.fromkeys(chosen.runs_as.get(role, role) for role in claimed)),
        engine=chosen,
    )


def _engine(name: str | None, spell: Spell) -> Engine:
    if name is None:
        return Engine()
    if (engine := ENGINES.get(name.strip().lower())) is None:
        problem = not_among(name, "an engine whose conventions are known", ENGINES)
        raise BuildError(f"{spell('engine')}: {problem}. For another, give its settings instead")
    return engine


def _values(given: object, where: str) -> tuple[AxisValue, ...]:
    words = (word for text in listed(given) for word in str(text).split(","))
    values = tuple(dict.fromkeys(map(canonical_value, words)))
    if len(values) > _MOST_VALUES:
        raise BuildError(f"{where} has {len(values):,} values, and the limit is {_MOST_VALUES}")
    return values


def _roles(words: Iterable[AxisValue], where: str) -> Iterable[str]:
    for word in words:
        if word not in (*ROLES, "all"):
            raise BuildError(f"{where}: {not_among(word, 'a role', (*ROLES, 'all'))}")
        yield from _WHOLE_MODEL if word == "all" else (str(word),)
