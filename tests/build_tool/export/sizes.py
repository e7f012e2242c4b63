"""Described calls at given sizes."""

import random

from cubinet_build.export import Array, Tiles
from cubinet_build.export.symbolic.expressions import is_float, value_at
from cubinet_build.export.symbolic.symbols import Symbol


def at_sizes(described, sizes):
    """With plain numbers in the place of those that vary."""
    match described:
        case Symbol(node=node):
            value = value_at(node, {each: sizes[each.name] for each in node.variables})
            return bool(value) if node.name == "<" else value
        case Array(dtype=dtype, shape=shape, strides=strides):
            return Array(dtype, *at_sizes(shape, sizes), strides=at_sizes(strides, sizes))
        case Tiles():
            return described._replace(array=at_sizes(described.array, sizes))
        case tuple():
            return tuple(at_sizes(each, sizes) for each in described)
        case dict():
            return {name: at_sizes(each, sizes) for name, each in described.items()}
    return described


def seeded_sizes(variables, count, seed=0):
    """Of all orders of magnitude, often at a bound, and often beside a power of two."""
    chance = random.Random(seed)

    def draw(variable):
        least, most = variable.bounds
        if is_float(variable):
            return chance.choice([least, most, chance.uniform(least, most)])
        near = 1 << chance.randrange(most.bit_length())
        anywhere = [chance.randint(least, most), *(chance.randint(near, 2 * near) for _ in "abc")]
        size = chance.choice([least, most, near + chance.randint(-1, 1), *anywhere, *anywhere])
        return min(max(size, least), most)

    return [{variable.name: draw(variable) for variable in variables} for _ in range(count)]
