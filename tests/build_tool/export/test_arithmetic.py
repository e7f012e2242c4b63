"""Python that computes and branches on sizes becomes C that gives the same at every size."""

import ctypes
import itertools
import math
import random
import struct

import pytest

from cubinet._calls.tracing import tabulated, untraced
from cubinet_build.errors import BuildError
from cubinet_build.export import Library, Size, maximum, minimum, where
from cubinet_build.export.freezing import freeze
from cubinet_build.export.symbolic.expressions import value_at
from cubinet_build.export.symbolic.operators import OPERATORS
from cubinet_build.export.symbolic.solver import may_hold
from tests.support.samples import kernel, variant, write_catalog

from .on_fake import compile_on_stub

pytestmark = pytest.mark.filterwarnings("error")

A, B = Size("a", 20, least=-13), Size("b", 6, least=-5)
POINTS = [*itertools.product(range(-13, 21), range(-5, 7))]


@tabulated
def nearest_square(number, offset):
    root = min(range(9), key=lambda root: abs(root * root - number))
    return (max if root % 2 else min), root + offset, root / 3


def by_table(a, b):
    function, root, third = nearest_square(a * 2 // 3, b & 1)
    return function(root, b) + third


@untraced
def collatz(number):
    steps = 0
    while number > 1:
        number, steps = 3 * number + 1 if number % 2 else number // 2, steps + 1
    return steps


FORMULAS = {
    "divisions": lambda a, b: a // b * 100 + a % b if b else 1 // (a * a + 1),
    "bits": lambda a, b: (a & -a) + (a | b) * 64 + (a << b + 5) + (a >> 2) + a.bit_length(),
    "choices": lambda a, b: where(a >= b, minimum(a, 3), maximum(b, -2)) + (a != b) + min(a, 2 * b),
    "roundings": lambda a, b: round(a / 2) + 50 * math.floor(a / 4) + math.ceil(b * 0.3) * 999,
    "truncations": lambda a, b: math.trunc(a * 0.7) + 50 * int(b / 2) + abs(a),
    "unfused": lambda a, b: a * 0.1 * (b * 0.3) - 0.03 * a * b,
    "ratios": lambda a, b: math.floor(a / (b + 0.5)) + (a / b if b else 0.25),
    "mixed": lambda a, b: where(a > 0, a, b / 8) + 2 ** (b + 5) + b**2,
    "indices": lambda a, b: sum(range(b)) + [4, 5, 6][a % 3] + math.gcd(b, 4),
    "cancelled": lambda a, b: (a * b) // b if b else a - a,
    "table": by_table,
    "loop": lambda a, b: untraced(sum)((a, b)) + collatz(b) + untraced(int.bit_length)(a),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    run = kernel("run", {"result": "f64"})
    return write_catalog(tmp_path_factory.mktemp("catalog"), variant("sm_90a", run))


def library_of(formulas, *sizes):
    library = Library("toy", gpu="h100", sm_count=132)
    for name, formula in formulas.items():

        def describe(facts, formula=formula):
            return 1, {"result": formula(*sizes)}

        describe.__name__ = name
        library.kernel("toy")(describe)
    return library


def test_every_size_gives_pythons_result(pair_of, folder, tmp_path):
    frozen = freeze(library_of(FORMULAS, A, B), folder)
    flags = "-march=native", "-ffp-contract=fast", "-fsanitize=undefined"
    code = compile_on_stub(frozen, tmp_path, flags=[*flags, "-fsanitize-undefined-trap-on-error"])
    pair = pair_of(frozen, code, folder)
    for (name, formula), (a, b) in itertools.product(FORMULAS.items(), POINTS):
        (launch,), _ = pair.in_c(name, {"a": a, "b": b})
        assert struct.unpack("d", launch.arguments["result"]) == (formula(a, b),), (name, a, b)


def test_a_branch_that_one_size_in_billions_takes_is_there(pair_of, folder, tmp_path):
    sizes = Size("a", 2**31), Size("b", 2**20)
    rare = {"rare": lambda a, b: 1 if a == 123_456_789 and b % 1000 == 7 else 0}
    frozen = freeze(library_of(rare, *sizes), folder)
    pair = pair_of(frozen, compile_on_stub(frozen, tmp_path), folder)
    for a in 123_456_788, 123_456_789:
        (launch,), _ = pair.in_c("rare", {"a": a, "b": 5007})
        assert ctypes.c_double.from_buffer_copy(launch.arguments["result"]).value == a % 2


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda a: 5 // (a - 777), r"at a=777: .*test_arithmetic.py:\d+: ZeroDivisionError"),
        (lambda a: a * a * a % 7, "may not fit 64 bits; narrow the bounds of a"),
        (lambda a: a * a / 3, "may not fit 64 bits"),
        (lambda a: math.sqrt(a), "more than 2048 ways, by the values of a"),
        (lambda a: tabulated(math.isqrt)(a), "too large a table over a"),
    ],
)
def test_what_c_cannot_do_as_python_does_is_not_exported(folder, formula, words):
    with pytest.raises(BuildError, match=f"toy_call cannot be exported: .*{words}"):
        freeze(library_of({"call": formula}, Size("a", 2**30)), folder)


@pytest.mark.parametrize("name", sorted(OPERATORS.keys() - {"not"}))
def test_an_operators_bounds_hold_all_its_values(name):
    operator, chance = OPERATORS[name], random.Random(name)
    arity = operator.spelling.count("{2}") + ("{1}" in operator.spelling) + 1
    for _ in range(200):
        bounds = [tuple(sorted(chance.choices(range(-9, 10), k=2))) for _ in range(arity)]
        least, most = operator.bounds(*bounds)
        points = itertools.product(*(range(low, high + 1) for low, high in bounds))
        assert all(least <= operator.compute(*point) <= most for point in points), bounds


def test_the_solver_rules_out_only_what_cannot_hold(monkeypatch):
    monkeypatch.setattr("cubinet_build.export.symbolic.solver._sampled", lambda conditions: 0)
    chance, ruled_out = random.Random(0), 0

    def term(depth):
        if not depth:
            return chance.choice([A, B, A + chance.randint(-4, 4)])
        x, y, k = term(depth - 1), term(depth - 1), chance.randint(2, 6)
        return chance.choice([x + y, x - y, x * y, x * k, x // k, x % k, where(x > k, x, y)])

    for _ in range(150):
        tests = [chance.choice([term(2) < term(1), term(2) == term(1)]) for _ in range(2)]
        if conditions := [(t.node, chance.random() < 0.7) for t in tests if hasattr(t, "node")]:
            is_ruled_out = not may_hold(conditions[0], conditions[1:])
            ruled_out += is_ruled_out
            for a, b in POINTS if is_ruled_out else ():
                point = {A.node: a, B.node: b}
                assert not all(value_at(node, point) == truth for node, truth in conditions)
    assert ruled_out > 10
