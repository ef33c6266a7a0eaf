"""Seeded random programs, as lines of Python that thinned and the interpreter both run.

A program is written while it runs on the interpreter twice: exactly, and with errors the size of float32's.
A line is taken back if those errors could decide a comparison or would grow large. How far the two runs
differ also says how near thinned must come.
"""

import math
import random

import numpy as np

import interpreter
from interpreter import largest

WIDTHS = [1, 2, 3, 15, 16, 17, 63, 64, 65, 130]
MAX_SIZE = 5000


class Run:
    """The names that a program's lines share, and what they have seen."""

    def __init__(self, library, arrays):
        self.seen = []
        self.buffers = {}
        self.arrays = arrays
        self.names = {**library, "given": self.given, "scribble": self.scribble}
        self.names.update(see=self.see, hold=self.hold, a=arrays)

    def given(self, k, slot=0):
        """Array k, in a buffer that the next array of its shape will reuse."""
        array = self.arrays[k]
        buffer = self.buffers.setdefault((array.shape, array.dtype, slot), np.empty_like(array))
        buffer[...] = array
        return buffer

    def scribble(self):
        for buffer in self.buffers.values():
            buffer[...] = 77 if buffer.dtype.kind == "f" else 0

    def see(self, label, value):
        self.hold(label, None if value is None else np.array(value))

    def hold(self, label, value):
        """Without a copy, so that memory which is used again shows."""
        self.seen.append((label, value))

    def execute(self, line):
        exec(line, self.names)


class Program:
    """`setup` makes the parameters. Then the generator gets `prng_seed`, and `lines` run.

    Seeds 2k and 2k + 1 make the same choices with other numbers, so that a plan is used again.
    """

    def __init__(self, seed):
        self.choices = random.Random(seed // 2)
        self.rng = np.random.default_rng(seed)
        self.prng_seed = (seed, 3)
        self.setup = []
        self.lines = []
        self.arrays = []
        self.variables = []
        self.parameters = []
        self.views = {}  # with each one's shape
        self.layers = {}  # the names for each constructor call
        self.roots = []  # the interpreter's nodes on which backward was called
        self.count = 0
        self.exact = Run(interpreter.names(), self.arrays)
        self.noisy = Run(interpreter.names(), self.arrays)
        self.worlds = {
            self.exact: interpreter.World(self.prng_seed),
            self.noisy: interpreter.World(self.prng_seed, np.random.default_rng([seed, 1])),
        }
        self.widths = self.choices.sample(WIDTHS, 2)
        self.write()

    def preamble(self):
        arrays = [f"# a[{k}]: {array.dtype}{list(array.shape)}" for k, array in enumerate(self.arrays)]
        return "\n".join([*arrays, *self.setup, f"prng.seed{self.prng_seed}"])

    def write(self):
        self.variables += [self.leaf(self.new_shape()) for _ in range(2)]
        for _ in range(self.choices.randint(4, 30)):
            (step,) = self.choices.choices(list(STEPS), list(STEPS.values()))
            step(self)
        ends = [name for name in self.variables[-4:] if self.node(name).requires_grad]
        terms = [f"({name} * a[{self.array(self.node(name).shape)}]).sum()" for name in ends]
        if terms and (loss := self.assign(" + ".join(terms))):
            self.backward(loss)
        reads = [f"{name}.{part}" for name in self.parameters for part in ("data", "grad")]
        reads += [f"{name}.data" for name in self.variables]
        for call, layers in self.layers.items():
            if call.startswith("BatchNorm1d"):
                reads += [f"{name}.running_{part}.data" for name in layers for part in ("mean", "var")]
        self.choices.shuffle(reads)
        for expression in [*reads, "prng.rand()"]:
            self.see(expression)

    # Adding lines

    def chance(self, p):
        return self.choices.random() < p

    def pick(self, *options):
        return self.choices.choice(options)

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def node(self, name):
        return eval(name, self.exact.names)

    def execute(self, line):
        for run, world in self.worlds.items():
            interpreter.enter(world)
            world.gaps = []
            with np.errstate(all="ignore"):
                run.execute(line)

    def add(self, line):
        self.execute(line)
        self.lines.append(line)

    def declare(self, line):
        self.execute(line)
        self.setup.append(line)

    def see(self, expression, how="see"):
        self.add(f"{how}('line {len(self.lines)}: {expression}', {expression})")

    def assign(self, expression, context=""):
        """The name of a new variable, or None if float32 could not be held to its value."""
        name = self.name("v")
        line = f"{context}{name} = {expression}"
        before = [(world, world.generator.state, dict(world.running)) for world in self.worlds.values()]
        self.execute(line)
        if self.is_sound(name):
            self.lines.append(line)
            self.variables.append(name)
            return name
        for world, state, running in before:
            world.generator.state = state
            world.running = running
        return None

    def is_sound(self, name):
        exact, noisy = (run.names[name].data for run in self.worlds)
        if exact.shape != noisy.shape or not 0 < exact.size <= MAX_SIZE or not largest(exact) < 300:
            return False
        for gap, other in zip(*(world.gaps for world in self.worlds.values()), strict=False):
            tied = (gap == 0) & (other == 0)  # a tie that no rounding breaks
            if not np.all(tied | (np.abs(gap) > 1e-5 + 30 * largest(gap - other))):
                return False
        return largest(exact - noisy) < 2e-5 * max(largest(exact), 0.1)

    # Operands

    def number(self):
        return int(self.rng.integers(-6, 7)) / 4

    def keep(self, array):
        self.arrays.append(np.asarray(array))
        return len(self.arrays) - 1

    def array(self, shape, scale=1.0):
        """Normal numbers; or mostly zeros, to be skipped; or quarters, which tie."""
        values = self.rng.standard_normal(shape) * scale
        kind = self.pick("normal", "normal", "normal", "sparse", "quarters")
        if kind == "sparse":
            values = values * (self.rng.random(shape) < 0.2)
        if kind == "quarters":
            values = np.round(values * 4) / 4
        values = np.asarray(values, np.float32)
        return self.keep(values.astype(self.pick("f4", "f4", "f4", "f8"), order=self.pick("C", "C", "F")))

    def new_shape(self):
        ndim = self.pick(0, 1, 2, 2, 2, 2, 2, 3, 3, 4)
        if ndim == 2:
            return self.pick(1, 2, 5, 16, 17, 33), self.pick(*self.widths)
        shape = [self.pick(1, 2, 3) for _ in range(ndim)]
        if ndim:
            shape[self.pick(-1, -1, 0, ndim // 2)] = self.pick(*self.widths)
        return tuple(shape)

    def leaf(self, shape, scale=1.0):
        name = self.name("p")
        learns = self.chance(0.85)
        self.declare(f"{name} = autograd.create_leaf(a[{self.array(shape, scale)}], requires_grad={learns})")
        if learns:
            self.parameters.append(name)
        return name

    def variable(self, fits=lambda shape: True):
        """Mostly the latest, so that chains grow long."""
        names = self.variables + self.parameters if self.chance(0.15) else self.variables
        names = [name for name in names if fits(self.node(name).shape)]
        if not names:
            return None
        return names[-1] if self.chance(0.6) else self.pick(*names)

    def subject(self, fits=lambda shape: True):
        name = self.variable(fits) or self.leaf((5, self.pick(*self.widths)))
        return name, self.node(name).shape

    def operand(self, shape, slot=0, scale=1.0):
        """A variable, a new leaf or an array of that shape."""
        names = [name for name in self.variables + self.parameters if self.node(name).shape == shape]
        if names and self.chance(0.6):
            return self.pick(*names)
        return self.leaf(shape, scale) if self.chance(0.5) else f"given({self.array(shape, scale)}, {slot})"

    def broadcasting(self, shape):
        if self.chance(0.5):
            return shape
        if len(shape) < 4 and self.chance(0.25):
            return (2, *(self.pick(1, 3) if n == 1 else n for n in shape))
        return tuple(self.pick(1, n, n) for n in shape[self.choices.randint(0, len(shape)) :])

    def partner(self, shape, slot=0):
        return f"({self.number()})" if self.chance(0.25) else self.operand(self.broadcasting(shape), slot)

    def pair(self):
        x, shape = self.subject()
        return self.choices.sample([x, self.partner(shape)], 2)

    def positive(self, x):
        if x[0] == "(":
            return abs(float(x[1:-1])) + 0.5
        return x if x[0] != "g" and self.node(x).data.min() > 0.2 else f"({x} ** 2 + 0.5)"

    def layer(self, call, scale=1.0):
        """A layer with weights. It may be one that is in use, or share that one's weight."""
        known = self.layers.setdefault(call, [])
        if known and self.chance(0.5):
            return self.pick(*known)
        name = self.name("layer")
        self.declare(f"{name} = nn.{call}")
        for part in ("weight", "bias"):
            if part == "weight" and known and call.startswith("Linear") and self.chance(0.6):
                self.declare(f"{name}.weight = {self.pick(*known)}.weight")
            elif (parameter := getattr(self.node(name), part, None)) is not None:
                self.declare(f"{name}.{part}.data = a[{self.array(parameter.shape, scale)}]")
                self.parameters.append(f"{name}.{part}")
        known.append(name)
        return name

    # Expressions

    def arithmetic(self):
        x, y = self.pair()
        sign = self.pick("+", "-", "*", "*", "/")
        return f"{x} {sign} {self.positive(y) if sign == '/' else y}"

    def function(self):
        x, _ = self.subject()
        power = self.pick(-1, -0.5, 0.5, 1.5)
        of_positive = [f"{self.positive(x)}{call}" for call in (".log()", ".sqrt()", f" ** {power}")]
        return self.pick(f"-{x}", f"{x}.exp()", f"{x}.abs()", f"{x} ** {self.pick(0, 1, 2, 3)}", *of_positive)

    def product(self):
        x, shape = self.subject(len)
        width = self.pick(*self.widths)
        stack = self.broadcasting(shape[:-2])[-2:]
        if self.chance(0.7):
            n = shape[-1]
            other = self.pick((n,), (n, width), (n, width), (*stack, n, 3))
            if self.chance(0.3):
                return f"{x} @ {self.layer(f'Linear({n}, {width}, True)', n**-0.5)}.weight.T"
            return f"{x} @ {self.operand(other, scale=n**-0.5)}"
        n = shape[-2:][0]
        return f"{self.operand(self.pick((n,), (width, n), (*stack, 3, n)), scale=n**-0.5)} @ {x}"

    def reduced(self, method):
        x, shape = self.subject()
        axes = [k - self.pick(0, len(shape)) for k in range(len(shape))]
        axis = self.pick(None, *axes, tuple(k for k in axes if self.chance(0.6)))
        return f"{x}.{method}(axis={axis}, keepdims={self.chance(0.5)})"

    def total(self):
        return self.reduced(self.pick("sum", "mean"))

    def extreme(self):
        return self.reduced(self.pick("max", "min"))

    def rearranged(self):
        x, shape = self.subject()
        size = math.prod(shape)
        factor = self.pick(*(n for n in WIDTHS if size % n == 0))
        shapes = [(-1,), (factor, -1), (-1, factor), (-1, 1, factor), shape[::-1]]
        flattened = [f"nn.Flatten()({x})"] if len(shape) > 1 else []
        return self.pick(f"{x}.T", f"{x}.T", *(f"{x}.reshape({new})" for new in shapes), *flattened)

    def sliced(self):
        x, shape = self.subject(len)
        parts = []
        for n in shape:
            k = self.choices.randrange(n)
            parts.append(self.pick(":", ":", f"{k}", f"{k - n}", f"{k}:", f":{k + 1}", "::2", "::-1"))
        k = self.choices.randrange(len(shape))
        parts = self.pick(parts, parts[: k + 1], ["...", *parts[k:]])
        if len(shape) < 4 and self.chance(0.2):
            parts.insert(self.choices.randint(0, len(parts)), "None")
        return f"{x}[{', '.join(parts)}]"

    def gathered(self):
        x, shape = self.subject(len)
        axis = self.choices.randrange(len(shape))
        size = self.pick((1,), (5,), (17,), (2, 3) if len(shape) < 4 else (4,))
        indices = [self.keep(self.rng.integers(-n, n, size)) for n in shape]
        mask = self.keep(self.rng.random(shape[axis]) < 0.6)
        return self.pick(
            f"{x}[{':, ' * axis}given({indices[axis]})]",
            f"{x}[{':, ' * axis}a[{indices[axis]}].tolist(),]",
            f"{x}[{', '.join(f'given({k}, {k})' for k in indices[: axis + 1])}]",
            f"{x}[{':, ' * axis}given({mask})]",
            f"{x}[given({self.keep(self.rng.random(shape) < 0.5)})]",
            f"{x}[({x} > {self.number()}).data == 1]",
        )

    def joined(self):
        x, shape = self.subject(len)
        axis = self.choices.randrange(len(shape))
        parts = [x]
        for slot in range(self.pick(0, 1, 1, 1, 2, 3)):
            length = self.pick(shape[axis], 1, *self.widths)
            parts.append(self.operand((*shape[:axis], length, *shape[axis + 1 :]), slot))
        self.choices.shuffle(parts)
        return f"autograd.concatenate([{', '.join(parts)}], axis={axis - self.pick(0, len(shape))})"

    def permuted(self):
        x, shape = self.subject(len)
        order = self.choices.sample(range(len(shape)), len(shape))
        axis = order[0]
        picks = self.rng.integers(shape[axis], size=(*shape[:axis], 2, *shape[axis + 1 :]))
        return self.pick(
            f"np.transpose({x}, {order})",
            f"np.swapaxes({x}, {axis}, -1)",
            f"np.moveaxis({x}, {axis}, {order[-1]})",
            f"np.array_split({x}, 2, {axis})[{self.pick(0, 1)}]",
            f"np.take_along_axis({x}, given({self.keep(picks)}), {axis})",
            f"np.repeat({x}, 2, {axis})",
            f"np.tile({x}, (2, 1))",
            f"np.broadcast_to({x}, {(2, *shape)})",
        )

    def contracted(self):
        x, shape = self.subject(len)
        sizes = dict(zip("abcdefghij", shape, strict=False))
        left = "".join(sizes)
        sizes["z"] = 3
        right = "".join(self.choices.sample(list(sizes), self.pick(1, 2)))
        labels = sorted({*left, *right})
        output = "".join(self.choices.sample(labels, self.choices.randint(0, len(labels))))
        other = self.operand(tuple(sizes[label] for label in right), scale=0.3)
        return f"np.einsum('{left},{right}->{output}', {x}, {other})"

    def curved(self):
        x, _ = self.subject()
        return self.pick(f"np.sin({x})", f"np.cos({x})", f"np.expm1({x})", f"np.log1p({self.positive(x)})")

    def compared(self):
        return f" {self.pick('<', '<=', '>', '>=')} ".join(self.pair())

    def selected(self):
        x, shape = self.subject()
        first, second = self.choices.sample([x, self.partner(shape)], 2)
        low = self.number()
        bounds = self.pick((low, None), (None, low), (low, low + 1))
        mask = f"given({self.keep(self.rng.random(shape[-1:]) < 0.5)})"
        return self.pick(
            f"autograd.where({x} > {self.number()}, {first}, {second})",
            f"autograd.where(({x} > {low}) {self.pick(*'&|^')} ~({x} > {low + 1}), {first}, {second})",
            f"autograd.where({mask}, {first}, {second})",
            f"autograd.maximum({first}, {second})",
            f"autograd.minimum({first}, {second})",
            f"{x}.clip{bounds}",
            f"{x} * ({x} >= {low})",
        )

    def detached(self):
        x, _ = self.subject()
        return self.pick(f"{x}.detach()", f"{x} * {x}.detach()")

    def own_operation(self):
        x, shape = self.subject()
        return f"sine_times({x}, {self.pick(x, self.leaf(self.broadcasting(shape)))})"

    def embedded(self):
        n = self.pick(1, 7, 65)
        indices = self.rng.integers(n, size=self.pick((1,), (5,), (17,), (5, 3)))
        layer = self.layer(f"Embedding({n}, {self.pick(*self.widths)})")
        return f"{layer}(given({self.keep(indices.astype(self.pick('i8', 'i4')))}))"

    def layered(self):
        """Up to three blocks of Linear, norm, activation and dropout, with parts left out."""
        x, shape = self.subject(len)
        if self.chance(0.2):
            x = f"given({self.array(shape)})"
        width = shape[-1]
        layers = []
        while not layers or (len(layers) < 6 and self.chance(0.4)):
            if self.chance(0.7) and width <= 300:
                n_in = width
                width = self.pick(*self.widths)
                layers.append(self.layer(f"Linear({n_in}, {width}, {self.chance(0.85)})", n_in**-0.5))
            if self.chance(0.25):
                kind = self.pick("LayerNorm", "BatchNorm1d") if len(shape) == 2 else "LayerNorm"
                layers.append(self.layer(f"{kind}({width})"))
            if self.chance(0.6):
                layers.append(f"nn.{self.pick(*interpreter.SLOPES, *['ReLU'] * 6, 'Softmax', 'Softmax')}()")
            if self.chance(0.5):
                kind = self.pick("Dropout", "Dropout", "NodeDropout")
                layers.append(f"nn.{kind}({self.rng.choice([0.2, 0.5, 0.8])})")
        if self.chance(0.3):
            return f"nn.Sequential([{', '.join(layers)}])({x})"
        for layer in layers:
            x = f"{layer}({x})"
        return x

    # Steps

    def expression(self):
        (kind,) = self.choices.choices(list(EXPRESSIONS), list(EXPRESSIONS.values()))
        return kind(self)

    def compute(self):
        previous = self.variables[-1]
        name = self.assign(self.expression(), "with autograd.no_grad(): " if self.chance(0.05) else "")
        if self.chance(0.5) and name and previous[0] == "v":
            self.variables.remove(previous)
            self.add(f"del {previous}")

    def branch(self):
        x, _ = self.subject()
        self.assign(f"({self.expression()}) if {x}.mean() > {self.number() / 8} else ({self.expression()})")

    def read(self):
        x, shape = self.subject()
        if math.prod(shape) == 1 and self.chance(0.5):
            self.see(f"{x}.item()")
        else:
            self.see(f"{x}.data", self.pick("see", "hold") if x[0] == "v" else "see")

    def draw(self):
        self.see("prng.rand()")

    def scribble(self):
        self.add("scribble()")

    def switch_mode(self):
        for call, layers in self.layers.items():
            if call.startswith("BatchNorm1d"):
                self.add(f"{self.pick(*layers)}.{self.pick('eval', 'eval', 'train')}()")

    def take_view(self):
        if self.parameters:
            parameter = self.pick(*self.parameters)
            part = self.pick("", "", ".T", "[:1]") if self.node(parameter).shape else ""
            name = self.name("view")
            # Either before every operation, or while some are pending.
            self.pick(self.declare, self.add)(f"{name} = {parameter}.data{part}")
            self.views[name] = self.node(name).shape

    def overwrite(self):
        if self.views and self.chance(0.6):
            view = self.pick(*self.views)
            self.add(f"{view}[...] = a[{self.array(self.views[view], 0.5)}]")
        elif self.parameters:
            parameter = self.pick(*self.parameters)
            values = f"given({self.array(self.node(parameter).shape, 0.5)})"
            self.add(f"{parameter}.data{self.pick(f' = {values}', f'[...] = {values}', ' *= -0.5')}")

    def backward(self, x=None):
        x = x or self.variable()
        node = self.node(x)
        if not node.requires_grad:
            return
        self.roots.append(interpreter.lift(node))
        for _ in range(self.pick(1, 1, 2)):
            seed = f"given({self.array(node.shape)})" if node.shape or self.chance(0.2) else ""
            self.add(f"{x}.backward({seed})")
        parameter = self.pick(*self.parameters)
        after = self.pick("nothing", "read", "clear", "descend")
        if after == "read":
            self.see(f"{parameter}.grad")
        if after == "clear":
            self.add(f"{parameter}.grad = None")
        if after == "descend":
            gradients = [self.node(name).grad for name in self.parameters]
            steepest = largest(1, *(gradient for gradient in gradients if gradient is not None))
            self.add(f"descend([{', '.join(self.parameters)}], {0.25 / steepest:.2g})")


EXPRESSIONS = {
    Program.arithmetic: 8,
    Program.layered: 9,
    Program.function: 4,
    Program.product: 3,
    Program.total: 2,
    Program.extreme: 2,
    Program.rearranged: 2,
    Program.sliced: 2,
    Program.gathered: 2,
    Program.joined: 2,
    Program.permuted: 3,
    Program.contracted: 2,
    Program.curved: 1,
    Program.compared: 1,
    Program.selected: 6,
    Program.detached: 1,
    Program.own_operation: 1,
    Program.embedded: 1.5,
}
STEPS = {
    Program.compute: 20,
    Program.branch: 1,
    Program.read: 1.5,
    Program.draw: 1,
    Program.scribble: 1.5,
    Program.switch_mode: 2,
    Program.take_view: 1,
    Program.overwrite: 2,
    Program.backward: 1.5,
}
