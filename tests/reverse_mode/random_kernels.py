"""Random kernels, each as Warp source and as a `jax.numpy` twin that runs all threads at once under a mask."""

import dataclasses
import functools
import random
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

THREADS, WIDTH = 4, 3
OWN = np.arange(THREADS)

PREAMBLE = f"""
import warp as wp

F = wp.float64
Floats, Ints = wp.array[F], wp.array[int]


@wp.func
def settle(value: F, count: int):
    for _ in range(count):
        if value < F(-0.3):
            return value * value
        value = wp.cos(value) * value - F(0.4)
    return value


@wp.func
def blend(values: Floats, k: int, value: F):
    values[k] = wp.sin(values[k]) + value


@wp.kernel
def generated(
    x: Floats, w: F, index: Ints, count: Ints, state: Floats, y: Floats, rows: wp.array2d[F], total: Floats
):
    i = wp.tid()
    a = x[i]
    b = w * a
    c = F(0.5)
    v = wp.vec3d(a, b, w)
    t = wp.zeros(shape={WIDTH}, dtype=F)
"""


@dataclasses.dataclass
class Piece:
    """An expression or some statements. `run` takes the twin's variables, in which `on` masks the threads that run."""

    source: str
    run: Callable


def indented(source):
    return "\n".join(f"    {line}" for line in source.splitlines())


def settle(value, count):
    is_done = np.zeros(THREADS, bool)
    for trip in range(WIDTH):
        runs, is_low = (trip < count) & ~is_done, value < -0.3
        value = jnp.where(runs, jnp.where(is_low, value * value, jnp.cos(value) * value - 0.4), value)
        is_done = is_done | (runs & is_low)
    return value


_OPERATORS = {
    "wp.sin({})": jnp.sin,
    "wp.tanh({})": jnp.tanh,
    "({} + {})": jnp.add,
    "({} - {})": jnp.subtract,
    "({} * {})": jnp.multiply,
    "wp.sin({} * {})": lambda p, q: jnp.sin(p * q),
    "({} / (F(2.0) + wp.cos({})))": lambda p, q: p / (2 + jnp.cos(q)),
    "wp.max({}, {} + F(0.125))": lambda p, q: jnp.maximum(p, q + 0.125),
}


class Generator:
    def __init__(self, seed):
        self.random, self.counters, self.loops = random.Random(seed), [], 0
        # A kernel that uses a few kinds of storage passes values through each of them more often.
        self.storage = ["a", "b", *self.random.sample(["c", "v", "t", "y", "state", "rows"], 3)]

    def small_index(self):
        offset = self.random.randrange(WIDTH)
        if not self.counters or self.random.random() < 0.3:
            return Piece(str(offset), lambda _: offset)
        name = self.random.choice(self.counters)
        if self.random.random() < 0.7:
            return Piece(name, lambda values: values[name] % WIDTH)
        return Piece(f"({name} + {offset}) % {WIDTH}", lambda values: (values[name] + offset) % WIDTH)

    def any_index(self):
        k = self.small_index()
        source = f"index[(i + {k.source}) % {THREADS}]"
        return Piece(source, lambda values: values["index"][(OWN + k.run(values)) % THREADS])

    def place(self):
        """Its source, and functions that read and write it."""
        name, k = self.random.choice(self.storage), self.small_index()
        if name not in ("v", "t", "rows"):

            def write(values, new):
                values[name] = jnp.where(values["on"], new, values[name])

            return name + "[i]" * (len(name) > 1 or name == "y"), lambda values: values[name], write

        def chosen(values):
            return np.arange(WIDTH) == np.broadcast_to(k.run(values), THREADS)[:, None]

        def write_part(values, new):
            values[name] = jnp.where(values["on"][:, None] & chosen(values), new[:, None], values[name])

        source = f"{name}[{'i, ' * (name == 'rows')}{k.source}]"
        return source, lambda values: jnp.sum(values[name] * chosen(values), 1), write_part

    def expression(self, depth=2):
        draw = self.random.random()
        if depth and draw < 0.65:
            template, function = self.random.choice(list(_OPERATORS.items()))
            parts = [self.expression(depth - 1) for _ in range(template.count("{}"))]
            source = template.format(*(part.source for part in parts))
            return Piece(source, lambda values: function(*(part.run(values) for part in parts)))
        if depth and draw < 0.7:
            part = self.expression(0)
            return Piece(f"settle({part.source}, count[i])", lambda values: settle(part.run(values), values["count"]))
        draw = self.random.random()
        if draw < 0.7:
            return Piece(*self.place()[:2])
        if draw < 0.9:
            k = self.any_index()
            return Piece(f"x[{k.source}]", lambda values: values["x"][k.run(values)])
        return Piece("w", lambda values: values["w"])

    def condition(self):
        if self.random.random() < 0.3:
            k = self.small_index()
            return Piece(f"(i + {k.source}) % 2 == 0", lambda values: (OWN + k.run(values)) % 2 == 0)
        value, limit = self.expression(1), self.random.randrange(-1, 6) / 8 + 1 / 64
        return Piece(f"{value.source} > F({limit})", lambda values: value.run(values) > limit)

    def assignment(self):
        (target, read, write), value = self.place(), self.expression()
        if target.startswith(("t[", "y[", "state[")) and self.random.random() < 0.25:
            array, _, k = target[:-1].partition("[")
            # An argument that is an element is loaded at the call, so before the function writes.
            source = f"blend({array}, {k}, {value.source})"
            return Piece(source, lambda values: write(values, jnp.sin(read(values)) + value.run(values)))
        operator = self.random.choice(["=", "=", "+=", "+=", "-=", "*="])
        if operator == "=":
            return Piece(f"{target} = {value.source}", lambda values: write(values, value.run(values)))
        function = {"+=": jnp.add, "-=": jnp.subtract, "*=": jnp.multiply}[operator]
        source = f"{target} {operator} wp.tanh({value.source})"
        return Piece(source, lambda values: write(values, function(read(values), jnp.tanh(value.run(values)))))

    def scatter(self):
        k, value = self.any_index(), self.expression()

        def run(values):
            values["total"] = values["total"].at[k.run(values)].add(jnp.where(values["on"], value.run(values), 0))

        return Piece(f"wp.atomic_add(total, {k.source}, {value.source})", run)

    def jump(self):
        keyword = self.random.choice(
            ["break", "break", "continue", "continue", "return"] if self.counters else ["return"]
        )

        def run(values):
            if keyword != "return":
                values[keyword] = values[keyword] | values["on"]
            values["on"] = jnp.zeros(THREADS, bool)

        return Piece(keyword, run)

    def branch(self, depth):
        condition, body = self.condition(), self.block(depth, 1, 2)
        otherwise = self.block(depth, 0, 1)
        if self.random.random() < (0.5 if self.counters else 0.15):
            body = _joined([body, self.jump()])

        def run(values):
            holds, before = condition.run(values), values["on"]
            values["on"] = before & holds
            body.run(values)
            after, values["on"] = values["on"], before & ~holds
            otherwise.run(values)
            values["on"] = values["on"] | after

        source = f"if {condition.source}:\n{indented(body.source)}"
        return Piece(source + f"\nelse:\n{indented(otherwise.source)}" * bool(otherwise.source), run)

    def loop(self, depth):
        self.loops += 1
        name = f"j{self.loops}"
        head, counter = self.random.choice(
            [
                (f"for {name} in range(count[i]):", lambda trip, count: (trip, trip < count)),
                (f"for {name} in range(1, count[i]):", lambda trip, count: (trip + 1, trip + 1 < count)),
                (f"for {name} in range(count[i] - 1, -1, -1):", lambda trip, count: (count - 1 - trip, trip < count)),
                (f"for {name} in range(2):", lambda trip, count: (trip, np.full(THREADS, trip < 2))),
                (
                    f"{name} = int(-1)\nwhile {name} + 1 < count[i]:\n    {name} += 1",
                    lambda trip, count: (trip, trip < count),
                ),
            ]
        )
        self.counters.append(name)
        body = self.block(depth, 1, 3)
        self.counters.pop()

        def run(values):
            outer = values["break"], values["continue"]
            values["break"] = nobody = jnp.zeros(THREADS, bool)
            for trip in range(WIDTH):
                values[name], goes_on = counter(trip, values["count"])
                values["break"] = values["break"] | (values["on"] & ~goes_on)
                values["on"], values["continue"] = values["on"] & goes_on, nobody
                if goes_on.any():
                    body.run(values)
                values["on"] = values["on"] | values["continue"]
            values["on"] = values["on"] | values["break"]
            values["break"], values["continue"] = outer

        return Piece(f"{head}\n{indented(body.source)}", run)

    def block(self, depth, fewest, most):
        choices = [self.assignment] * 5 + [self.scatter]
        if depth:
            choices += [functools.partial(self.branch, depth - 1)] * 2
            choices += [functools.partial(self.loop, depth - 1)] * (3 - len(self.counters)) * (len(self.counters) < 2)
        return _joined([self.random.choice(choices)() for _ in range(self.random.randint(fewest, most))])


def _joined(pieces):
    def run(values):
        for piece in pieces:
            piece.run(values)

    return Piece("\n".join(piece.source for piece in pieces), run)


def kernel_and_twin(seed):
    """The source of a module that defines `generated`, and its twin, which takes `index` and `count` from NumPy."""
    generator = Generator(seed)
    body = _joined([generator.block(2, 0, 2), generator.loop(2), generator.block(2, 1, 2)])
    ending = "y[i] += wp.sin(a * b + c) + wp.sin(wp.length_sq(v)) + t[0] * t[1] + t[2]"

    def twin(x, w, index, count, state):
        nobody, w = jnp.zeros(THREADS, bool), jnp.full(THREADS, w)
        values = {"x": x, "w": w, "index": index, "count": count, "state": state}
        values |= {"a": x, "b": w * x, "c": jnp.full(THREADS, 0.5), "v": jnp.stack([x, w * x, w], 1)}
        values |= {"y": jnp.zeros(THREADS), "total": jnp.zeros(THREADS)}
        values |= {"t": jnp.zeros((THREADS, WIDTH)), "rows": jnp.zeros((THREADS, WIDTH))}
        values |= {"on": ~nobody, "break": nobody, "continue": nobody}
        body.run(values)
        a, b, c, v, t = (values[name] for name in "abcvt")
        last = jnp.sin(a * b + c) + jnp.sin(jnp.sum(v * v, 1)) + t[:, 0] * t[:, 1] + t[:, 2]
        return values["state"], values["y"] + jnp.where(values["on"], last, 0), values["rows"], values["total"]

    return f"{PREAMBLE}{indented(body.source)}\n{indented(ending)}\n", twin
