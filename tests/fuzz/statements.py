"""Writes the statements of a random program: array statements, and loops over elements."""

from fuzz.expressions import SHAPES, Expressions, Index


def indented(lines):
    return [f"    {line}" for line in lines]


class Statements(Expressions):
    """Each method gives a list of lines."""

    def define(self, shape, text):
        name = self.fresh("t")
        self.arrays[shape].append(name)
        return [f"{name} = {text}"]

    def zeros(self, shape):
        sizes = f"({', '.join(shape)})"
        options = [f"np.zeros({sizes}, T)", f"np.full({sizes}, 3, T)", f"{self.name(shape)}.copy()"]
        return self.define(shape, self.pick(*options, f"np.zeros_like({self.name(shape)})"))

    def temporary(self, shape=None):
        shape = shape or self.pick(*SHAPES)
        copy = f"{self.name(shape)}.copy()"
        return self.define(
            shape, self.pick(copy, *[lambda: self.array(shape, self.pick(1, 2))] * 4)
        )

    def alias(self):
        shape = self.pick(*SHAPES)
        return self.define(shape, self.view(shape))

    def write(self):
        shape = self.pick("nm", *SHAPES)
        target, mask = self.view(shape), self.fresh("mask")

        def value(depth=2):
            return self.array(shape, self.random.randint(0, depth))

        def new():
            return self.new_array(shape)

        def masked(line):
            return [f"{mask} = {self.mask(shape, 1)}", line]

        def stencil():
            source = self.pick(target, self.name(shape))
            line = f"{target}[1:-1] {self.pick('=', '+=')} {source}[:-2] + 2 * {source}[2:]"
            across = f"{target}[1:, :-1] = {source}[:-1, 1:] - {source}[1:, 1:]"
            return [self.pick(line, across if shape == "nm" else line)]

        self.spend(shape, steps=5)
        options = [
            *[lambda: [f"{target}[...] {self.pick('=', '+=', '-=', '*=')} {value()}"]] * 4,
            lambda: [f"{target}[1:] = {value(1)}[:-1]"],
            lambda: [f"{target}[k:] -= {value(1)}[:{shape[0]} - k]"],
            lambda: [f"{target}[::2] = {self.scalar(0)}"],
            stencil,
            stencil,
            lambda: [f"{target}[{self.mask(shape, 1)}] = {self.number()}"],
            lambda: masked(f"{target}[{mask}] = {value(1)}[{mask}] * 2 + {value(0)}[{mask}]"),
            lambda: masked(f"{target}[{mask}] += {value(1)}[{mask}][::-1]"),
            lambda: [f"np.add({value(0)}, {value(1)}, out={target})"],
            lambda: [f"{self.name(shape)} = {value()}"],
            lambda: ["{0}, {1} = {1}, {0}".format(self.name(shape), self.name(shape))],
        ]
        if shape != "m":
            options += [
                lambda: [f"{target}[p] {self.pick('=', '+=')} {new()}"],
                lambda: [f"np.add.at({self.name(shape)}, p, {new()})"],
            ]
        return self.pick(*options)

    def loop(self, size, write_body, plain=False):
        """Over an axis. A `plain` loop counts up by 1, and its bounds do not change."""
        i, before, after = self.fresh("i"), self.pick(0, 0, 1, 1, 2), self.pick(0, 0, 1)
        stop, tail = f"{size} - {after}" if after else size, []
        heads = [[f"for {i} in range({before}, {stop}):"]] * 8
        counting = [f"{i} = {before}", f"while {i} < {stop}:"]
        heads += [counting]
        if not plain:
            heads += [
                [f"for {i} in range({stop} - 1, {before - 1}, -1):"],
                [f"for {i} in range({before}, {stop}, {self.pick(2, 'k + 1')}):"],
            ]
        for outer in self.indices[-1:] if not plain else ():
            heads += 2 * [
                [f"for {i} in range({before}, min({outer.name}, {stop})):"],
                [f"for {i} in range({outer.name} + {max(before, 1)}, {stop}):"],
            ]
        head, item = self.pick(*heads), []
        if not (plain or before or after) and self.chance(0.3):
            item = [self.fresh("v")]
            head = [f"for {i}, {item[0]} in enumerate({self.name(size)}):"]
        with self.scope(Index(i, size, before, after)):
            self.scalars += item
            self.spend()
            body = write_body()
        if head is counting:
            tail, body = [f"{i} += 1"], [line.replace("continue", "pass") for line in body]
        return head + indented(body + tail)

    def nest(self, shape, write_body, plain=False):
        sizes = shape[::-1] if self.chance(0.2) else shape
        if len(sizes) == 1:
            return self.loop(sizes, write_body, plain)
        return self.loop(sizes[0], lambda: self.loop(sizes[1], write_body, plain), plain)

    def repeated(self, write_body):
        step = self.fresh("step")
        with self.scope(Index(step, "k")):
            body = write_body()
        if self.chance(0.7):
            return [f"for {step} in range({self.pick('k', 'k', 3)}):", *indented(body)]
        body = [line.replace("continue", "pass") for line in body]
        return [f"{step} = 0", f"while {step} < k:", *indented([*body, f"{step} += 1"])]

    def branch(self, write_body, plain=False):
        lines = [f"if {self.test(plain)}:"]
        for word in ["", "else:"][: self.pick(1, 2)]:
            with self.scope():
                lines += [word] * bool(word) + indented(write_body())
        return lines

    def store(self, plain=False, **target):
        operator = self.pick("=", "=", "=", "+=", "-=")
        value = self.scalar(self.pick(1, 2), plain)
        return [f"{self.element(plain, **target)} {operator} {value}"]

    def early_exit(self):
        leave = f"return {self.pick(self.indices[-1].name, 'x', '-1', *self.scalars)}"
        error = self.pick("raise ValueError('bad')", "raise KeyError(k)")
        action = self.pick("break", "break", "continue", "continue", leave, error)
        rare = f"{self.element()} == 6 and {self.element()} > 4"
        return [f"if {self.pick(rare, rare, self.test)}:", f"    {action}"]

    def local(self):
        name, text = self.fresh("v"), self.scalar(self.pick(0, 1))
        self.scalars.append(name)
        return [f"{name} = {text}"]

    def accumulator(self, size=None):
        """A variable that starts as a Python number, or an element, and a loop that updates it."""
        s, place = self.fresh("s"), self.fresh("at")
        zero = self.pick("0", "0.0" if self.is_float else "0", "T(0)")
        far = self.pick("99", "np.inf" if self.is_float else "100", "T(99)")
        start, update = self.pick(
            *[(zero, lambda: [f"{s} += {self.term(self.scalar(1))}"])] * 4,
            (zero, lambda: [f"if {self.test()}:", f"    {s} += 1"]),
            (zero, lambda: [f"{s} = max({s}, {self.scalar(1)})"]),
            (zero, lambda: [f"{s} = {s} % 3 * 2 - {self.scalar(1)}"]),
            (zero, lambda: [f"{s} = {s} + {self.scalar(0)}", f"{self.element()} = {s}"]),
            (far, lambda: [f"if {(v := self.element())} < {s}:", *indented(best(v))]),
            ("False", lambda: [f"if {self.test()}:", *indented(found())]),
        )

        def best(value):
            return [f"{s}, {place} = {value}, {self.indices[-1].name}"]

        def found():
            return [f"{s} = {self.indices[-1].name} % 99", "break"]

        def body():
            return (self.early_exit() if self.chance(0.15) else []) + update()

        loop = self.loop(size, body) if size else self.nest(self.pick(*SHAPES), body)
        starts = {s: start} | ({place: "-1"} if any(place in line for line in loop) else {})
        self.scalars += starts
        return [*(f"{name} = {text}" for name, text in starts.items()), *loop]

    def window(self):
        """A few elements as an array, of which single ones are then read."""
        i, size, before, after = self.indices[-1]
        if size == "k":
            return self.local()
        w, source = self.fresh("w"), self.name(size)
        text = f"{source}[{i} - {before} : {i} + {after + 1}]{self.pick('', '', '[::-1]')}"
        items = [f"{w}[{self.random.randint(0, before + after)}]" for _ in range(2)]
        self.spend(steps=10)
        target = self.pick(source, source, self.name(size))
        return [
            f"{w} = {text}{self.pick('', ' * 2', ' + 1')}",
            f"{target}[{i}] = {' - '.join(items)}",
        ]

    def iteration(self, depth=0):
        """Anything that people put in the body of a loop over elements."""
        options = [*[self.store] * 5, self.local, self.early_exit, self.window]
        if depth == 0:
            options += [lambda: self.branch(lambda: self.iteration(1))] * 2
        if len(self.indices) < 3 and depth == 0:
            size = self.pick("n", "m", "m")
            options += [
                lambda: [*self.accumulator(size), *self.store()],
                lambda: self.loop(size, lambda: self.iteration(1)),
            ]
        if len(self.indices) == 1 and self.indices[0].size == "n":
            options += [self.row_statement] * 2
        return [line for _ in range(self.pick(1, 1, 2, 3 - depth)) for line in self.pick(*options)]

    def row_statement(self):
        i, matrix = self.indices[-1].name, self.name("nm")
        self.spend("m", steps=10)
        return self.pick(
            lambda: [f"{matrix}[{i}] {self.pick('=', '+=')} {self.array('m', 1)}"],
            lambda: [f"{self.name('n')}[{i}] = {self.small(self.array('m', 1))}.sum(dtype=T)"],
            lambda: [f"{matrix}[{i}, :{i}] -= {self.name('m')}[:{i}] * {self.element()}"],
            lambda: [*self.define("m", self.array("m", 1)), *self.loop("m", self.store)],
        )

    def free_loops(self):
        return self.nest(self.pick("n", "n", "nm", "m"), self.iteration)

    def independent_loops(self):
        """Each iteration writes its own element. Now and then it also reads another iteration's."""
        shape = self.pick("n", "n", "nm")
        lines = self.temporary(shape) if self.chance(0.5) else []
        lines += self.zeros(shape) if self.chance(0.5) else []
        target = self.pick(self.arrays[shape][0], *[self.arrays[shape][-1]] * 2)

        def body():
            places = {index.size: index.name for index in self.indices}
            own = f"{target}[{', '.join(places[size] for size in shape)}]"

            def assign():
                return [f"{own} {self.pick('=', '=', '+=')} {self.scalar(2, plain=True)}"]

            if shape == "n" and len(self.indices) == 1 and self.chance(0.25):
                return [*self.accumulator("m"), f"{own} = {self.scalars[-1]}"]
            return self.pick(assign, assign, lambda: self.branch(assign, plain=True))

        self.hidden = {target} if self.chance(0.8) else set()
        lines += self.nest(shape, body, plain=True)
        self.hidden = set()
        return lines

    def recurrence(self):
        """Each iteration needs what an earlier one stored."""
        shape = self.pick("n", "n", "nm")
        lines = self.zeros(shape) if self.chance(0.6) else []
        target, j = self.arrays[shape][-1] if lines else self.name(shape), self.fresh("j")

        def along(row=""):
            back, first = self.pick((1, 1), (1, 1), (2, 2), (1, 2))
            own, earlier = f"{target}[{row}{j}]", f"{target}[{row}{j} - {back}]"
            with self.scope(Index(j, shape[-1], first)):

                def assign():
                    value = self.pick(self.number, lambda: self.scalar(1, plain=True))
                    return [
                        f"{own} = {self.pick(f'{earlier} + {value}', f'min({earlier}, {value})')}"
                    ]

                def sometimes():
                    return [f"if {self.test(plain=True)}:", *indented(assign())]

                body = self.pick(assign, assign, sometimes, lambda: self.branch(assign, plain=True))
                body += self.store(plain=True) if self.chance(0.2) else []
            return [f"for {j} in range({first}, {shape[-1]}):", *indented(body)]

        if shape == "n":
            return lines + along()
        return lines + self.loop("n", lambda: along(f"{self.indices[-1].name}, "))
