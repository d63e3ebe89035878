"""Loop nests as people write them for Numba, each with the near misses that forbid a rewrite."""

from fuzz.nest_parts import Index, Parts
from fuzz.statements import indented


class NestWriter(Parts):
    """Each method gives a list of lines."""

    def shape(self):
        return self.pick("n", "n", "n", "nm", "nm", "nm", "nm", "nn", "nmw")

    def statements(self, depth=0):
        """The body of an innermost loop."""
        lines = self.jump(0.12)
        lines += self.define(self.value()) if self.chance(0.25) else []
        for _ in range(self.pick(1, 1, 1, 2, 3 - depth)):
            if depth < 2 and self.chance(0.25):
                inner = [lambda: self.statements(depth + 1)] * self.pick(1, 2)
                lines += self.when(*inner)
            else:
                lines += self.store()
        return lines

    def elementwise(self):
        lines, shape = [], self.shape()
        for _ in range(self.pick(1, 1, 2)):
            self.target(lines, shape)
        return lines + self.nest(self.in_any_order(shape), self.statements)

    def imperfect(self):
        """Anything at any depth."""
        lines, sizes = [], self.pick("nm", "nm", "nn", "nmw", "nnm", "nmww", "nwmn")
        for _ in range(self.pick(1, 2, 2)):
            self.target(lines, "".join(s for s in sizes[:3] if self.chance(0.7)) or sizes[0])

        def level(rest):
            if not rest:
                return self.statements(1)
            before = self.pick(
                list, list, self.store, lambda: self.define(self.value()), self.array_statement
            )
            loops = [
                self.loop(rest[0], lambda: level(rest[1:])) for _ in range(self.pick(1, 1, 1, 2))
            ]
            after = self.store() if self.chance(0.25) else []
            return before + [line for loop in loops for line in loop] + after

        return lines + self.loop(sizes[0], lambda: level(sizes[1:]))

    def array_statement(self):
        """A view of a target that the loops inside then use, or a statement on a whole row."""
        matrices = [t for t in self.targets if len(self.shapes[t]) == 2 and t not in self.flat]
        if not matrices:
            return []
        row, line = self.view(self.pick(*matrices))
        self.targets.append(row)
        if self.chance(0.5):
            return [line]
        size, i = self.shapes[row], self.indices[-1].name
        self.has_array_statements = True
        self.spend(20)
        self.spend(1, more=size)
        other, part = self.pick(row, self.source(size)), self.pick(":", ":", f":{i}", f"{i} + 1:")
        return [
            line,
            self.pick(
                f"{row}[{part}] := {other}[{part}] * {self.load()}",
                f"{row}[{part}] :+ `{other}[{part}]` * 2",
                f"{row}[1:] := {other}[:-1] + 1",
            ),
        ]

    def neighbours(self, name, count):
        return [self.element(name, shifted=0.7) for _ in range(count)]

    def stencil(self):
        """Into another array, with the two swapped or copied back, or in place."""
        lines, shape = [], self.pick("n", "nm", "nm", "nm", "nmw")
        old = self.target(lines, shape, may_be_flat=False)
        new = old if self.chance(0.35) else self.target(lines, shape, may_be_flat=False)
        margins = self.pick((1, 1), (1, 1), (2, 2), (1, 0), (0, 1))

        def update():
            terms = self.neighbours(old, self.pick(2, 3, 4)) + [self.load()] * self.chance(0.3)
            return self.store(new, " + ".join(terms), shifted=0)

        def sweep():
            loops = self.nest(self.in_any_order(shape), update, margins)
            if new == old:
                return loops
            self.assigned.add(old)
            return loops + self.pick(
                [f"{old}, {new} = {new}, {old}"],
                lambda: self.nest(shape, lambda: self.store(old, self.element(new, 0), 0), margins),
            )

        return lines + (self.repeated(sweep) if self.chance(0.7) else sweep())

    def wavefront(self):
        """Each element needs earlier ones, at any distances and in any directions."""
        lines, shape = [], self.pick("n", "nm", "nm", "nm", "nm", "nn", "nmw")
        table = self.target(lines, shape)
        margins = self.pick((1, 0), (1, 0), (1, 0), (1, 1), (2, 0), (2, 2))

        def cell():
            near = self.neighbours(table, self.pick(1, 2, 3))
            if len(shape) == 2 and self.chance(0.5):
                i, j = (index.name for index in self.axes)
                places = [(f"{i} - 1", j), (i, f"{j} - 1"), (f"{i} - 1", f"{j} - 1")]
                near = [self.at(table, *pair) for pair in places]
            best = f"{self.pick('min', 'max')}({', '.join(near)})" if len(near) > 1 else near[0]
            value = f"{self.pick(best, best, ' - '.join(near))} + {self.value()}"
            return self.store(table, value, shifted=0)

        def body():
            first = self.when(*[cell] * self.pick(1, 2)) if self.chance(0.25) else cell()
            return first + (self.store() if self.chance(0.1) else [])

        return lines + self.nest(shape, body, margins)

    def table(self):
        """A light recurrence in two directions, whose rows may advance together if skewed."""
        lines, self.oddness, self.variety, self.danger = [], 0, 0, 0
        table, reach = self.target(lines, "nm", may_be_flat=False), self.pick(0, 1, 2, 2, 2, 3)
        self.assigned.add(table)

        def cell():
            i, j = (index.name for index in self.axes)
            rows = [f"{i} - 1"] * 4 + [f"{i} + 1"] * bool(reach)
            columns = [j, f"{j} - 1", *[f"{j} + {reach}"] * 3 * bool(reach)]
            near = [
                self.at(table, self.pick(*rows), self.pick(*columns))
                for _ in range(self.pick(1, 2))
            ]
            near.append(self.at(table, i, f"{j} - 1"))
            value = self.pick(f"min({', '.join(near)})", f"0.5 * ({' - '.join(near)})")
            return [f"{self.at(table, i, j)} = {value} + {self.load()}"]

        def row():
            return self.loop("m", cell, (1, reach))

        return lines + self.loop("n", row, (1, min(reach, 1)))

    def sweep(self):
        """The outer loop carries a dependence, and the inner one only if that is slanted."""
        lines, self.variety = [], 0
        shape = self.pick("m", "m", "mn")
        state = self.target(lines, shape, may_be_flat=False)

        def update():
            i, j = (index.name for index in self.axes)
            other = self.pick(j, j, j, j, f"{j} - 1", f"{j} + 1")
            places = [other, f"{i} - 1"][: len(shape)]
            return self.store(state, f"{self.at(state, *places)} * 3 - {self.value()}", 0)

        return lines + self.nest("nm", update, (1, 1))

    def records(self):
        """Each iteration works on a few columns of its own row, which may be the same ones."""
        lines, self.feedback = [], 0
        table = self.target(lines, "nm")

        def body():
            def field():
                return self.at(table, self.indices[-1].name, self.pick("0", "1", "-1", "k", "o"))

            def update():
                return [f"{field()} := {field()} + {self.value(self.pick(0, 1))}"]

            whole = [self.loop("m", self.statements)] * self.chance(0.3)
            parts = [self.sometimes(update) for _ in range(self.pick(1, 2, 3))] + whole
            return [line for part in self.random.sample(parts, len(parts)) for line in part]

        return lines + self.loop("n", body)

    def recurrence_among_others(self):
        """Statements of which only some depend on earlier iterations."""
        lines, shape = [], self.pick("n", "n", "n", "n", "nm")
        if self.chance(0.85):  # a loop that can fail is not distributed
            self.oddness, self.variety, self.danger, self.feedback = 0, 0, 0, 0
        chain, *others = (self.target(lines, shape) for _ in range(self.pick(2, 2, 3)))

        def earlier():
            before = [f"{index.name} - 1" for index in self.axes]
            return self.at(chain, *before) if self.chance(0.8) else self.element(chain, 0.9)

        def work():
            return " + ".join(f"{self.load()} * {self.load()}" for _ in range(self.pick(1, 3, 4)))

        def body():
            parts = [self.store(chain, f"{earlier()} + {self.value()}", 0)]
            for name in others:
                linked = self.element(self.pick(chain, *others))
                value = f"{work()} - {self.value()} * {self.pick(linked, self.load)}"
                parts.append(self.sometimes(lambda name=name, v=value: self.store(name, v), 0.1))
            return [line for part in self.random.sample(parts, len(parts)) for line in part]

        return lines + self.nest(shape, body, self.pick((1, 0), (1, 1), (1, 1), (2, 1)))

    def pipeline(self):
        """Loops over one range, each of which reads what the one before wrote."""
        lines, shape, previous = [], self.pick("n", "n", "nm"), None
        margins = self.pick((0, 0), (0, 0), (1, 0), (1, 1))
        stages = [
            self.local(lines, shape, is_result=self.chance(0.3)) for _ in range(self.pick(1, 2))
        ]
        for name in [*stages, self.target(lines, shape)]:
            self.targets = [name]

            def body(name=name, previous=previous):
                taken = f" + {self.element(previous, 0.3)}" if previous else ""
                return self.store(name, self.value() + taken, 0.05)

            lines += self.nest(shape, body, margins)
            previous = name
        return lines

    def reducer(self, is_extreme=False):
        """The lines that start some variables, and a function that writes their update."""
        s, t = self.fresh("s"), self.fresh("s")
        zero = self.pick("0", "0.0" if self.is_float else "0", "T(0)", "T(2)")
        sign = self.pick("<", "<", "<=", ">", ">=")
        far = self.pick("T(99)", "np.inf" if self.is_float else "99") if "<" in sign else zero
        far = self.pick(far, far, self.load)
        extreme = "min" if "<" in sign else "max"

        def adding():
            term = self.term()
            return [self.pick(*[f"{s} += {term}"] * 3, f"{s} -= {term}", f"{s} = {term} + {s}")]

        def best(*more):
            [line] = self.define(self.value(self.pick(0, 0, 1)))
            v = self.scalars[-1]
            test = self.pick(*[f"{v} {sign} {s}"] * 4, f"not {s} {sign} {v}")
            return [line, f"if {test}:", *indented([f"{s} = {v}", *more])]

        def kahan():
            y, total = self.fresh("v"), self.fresh("v")
            term = f"{self.load()} * {0.1 if self.is_float else 3}"
            first = [f"{y} = {term} - {t}", f"{total} = {s} + {y}"]
            return [*first, f"{t} = ({total} - {s}) - {y}", f"{s} = {total}"]

        def place():
            return self.pick(*self.axes).name + " % 97" * self.is_narrow

        def either_way():
            return ", ".join(self.random.sample([s, self.value(self.pick(0, 1))], 2))

        def stored():
            return self.store(value=s) if self.targets else self.define(s)

        sums = [
            *[([zero], lambda: self.sometimes(adding))] * 8,
            ([zero], lambda: self.when(adding, adding)),
            ([zero], lambda: adding() + adding()),
            (["0"], lambda: [f"{s} += int({self.load()} % 8)"]),
            (["0.0"], lambda: [f"{s} += float({self.load()} // 1 % 8)"])
            if self.is_float
            else ([zero], adding),
            (["T(1)"], lambda: [f"{s} *= 1 - `{self.load()}` % 2 * 2"]),
            *[(["0"], lambda: self.when(lambda: [f"{s} += {self.pick(1, 1, 2, -1)}"]))] * 2,
            (["False"], lambda: self.when(lambda: [f"{s} = True", "break"][: self.pick(1, 2)])),
            (["True"], lambda: [f"{s} = {s} and bool({self.test()})"]),
            (["False"], lambda: [f"{s} |= bool({self.test()})"]),
            (["-1"], lambda: self.when(lambda: [f"{s} = {place()}", "break"][: self.pick(1, 2)])),
        ]
        extremes = [
            *[([far], lambda: self.sometimes(lambda: [f"{s} = {extreme}({either_way()})"]))] * 3,
            ([far], lambda: [f"{s} = np.{extreme}imum({s}, abs({self.load()}) + 1)"]),
            ([far], best),
            *[([far, "-1"], lambda: best(f"{t} = {place()}"))] * 3,
            ([far, zero], lambda: best(f"{t} = {self.load()}")),
        ]
        near_misses = [
            ([zero], lambda: self.sometimes(lambda: [f"{s} = {self.value()}"], 0.5)),
            ([zero], lambda: self.pick(lambda: adding() + stored(), lambda: stored() + adding())),
            ([zero], lambda: [f"if {s} < 40:", *indented(adding())]),
            *[(["T(0)"], lambda: self.when(adding, lambda: [f"{s} = T(0)"]))] * 4,
            ([zero], lambda: [f"{s} = {self.term()} - {s}"]),
            ([zero], lambda: [f"{s} = {s} % 3 * 2 + {self.load()}"]),
            ([zero], lambda: [*adding(), f"{s} = max({s}, T(1))"]),
            ([zero, zero], lambda: [*adding(), f"{t} = max({t}, {s})"]),
            ([zero, zero], lambda: [f"{s}, {t} = {t}, {s} + `{self.load()}`"]),
            ([far, "0"], lambda: best(f"{t} += 1")),
            ([far, far], lambda: best(f"{t} = {s}")),
            ([far], lambda: [f"if {self.load()} {sign} {s}:", f"    {s} = {self.load()}"]),
            *[([zero, zero], kahan)] * 2,
        ]
        family = (
            extremes
            if is_extreme
            else self.pick(sums, sums, sums, extremes, near_misses, near_misses)
        )
        starts, update = self.pick(*family)
        return dict(zip((s, t), starts, strict=False)), update

    def reduced(self, sizes):
        """Some variables and a nest that updates them. Also gives their names."""
        reducers = [self.reducer() for _ in range(self.pick(1, 1, 1, 2, 3))]
        starts = {name: text for own, _ in reducers for name, text in own.items()}

        def body():
            lines = self.jump(0.1) + [line for _, update in reducers for line in update()]
            return lines + (self.store() if self.targets and self.chance(0.1) else [])

        lines = [f"{name} = {text}" for name, text in starts.items()]
        return lines + self.nest(sizes, body), list(starts)

    def totals(self):
        lines, shape = [], self.shape()
        if self.chance(0.3):
            self.target(lines, shape)
        loops, names = self.reduced(self.in_any_order(shape))
        self.results += names
        return lines + loops

    def search(self):
        """For the best element, and often its place."""
        starts, update = self.reducer(is_extreme=True)
        self.results += starts
        return [*(f"{s} = {text}" for s, text in starts.items()), *self.loop("n", update)]

    def edges(self):
        """A branch on an index keeps a load in range, or sets one iteration apart."""
        lines = []
        out, source = self.target(lines, "n"), self.source("n")

        def body():
            index = self.indices[-1]
            i, at = index.name, self.fresh("at")
            place = self.pick(
                f"{i} + 1", f"{i} + 5 * o", f"2 * {i}", lambda: self.lookup(index, "n")
            )
            inside = self.store(out, f"{self.at(source, at)} + {self.load()}", 0)
            own, first = self.at(out, i), self.at(out, self.pick("0", "k", "k"))
            arms = [[f"{own} := {self.load()}"], [f"{first} := {first} * 3 - {self.load()}"]]
            test = self.pick(f"{i} == 0", f"{i} == 0", f"{i} != 0", f"{i} < 1")
            return self.pick(
                [f"{at} = {place}", f"if 0 <= {at} < n:", *indented(inside)],
                [f"if {test}:", *indented(arms[0]), "else:", *indented(arms[1])],
            )

        return lines + self.loop("n", body, (0, 0))

    def totals_of_rows(self):
        """Stored, used in a second pass over the row, or reduced in their turn."""
        outer, inner = self.pick(
            *[("n", "m")] * 3, *[("m", "n")] * 2, ("n", "n"), ("nm", "w"), ("n", "mw")
        )
        lines, is_spread = [], self.chance(0.3)
        shape = "".join(sorted(outer + inner[:1], key="nmw".index)) if is_spread else outer
        name = self.target(lines, shape)
        starts, update = self.reducer() if self.chance(0.3) else ({}, list)

        def body():
            loops, names = self.reduced(inner)
            value = " + ".join(f"T({each} % 64)" if self.chance(0.1) else each for each in names)
            if is_spread:
                return loops + self.loop(
                    inner[0], lambda: self.store(name, f"{self.load()} - {value}")
                )
            loops += self.define(f"{self.load()} + {value}")
            return (
                loops + self.sometimes(lambda: self.store(name, self.scalars[-1]), 0.1) + update()
            )

        self.results += starts
        return [*lines, *(f"{s} = {text}" for s, text in starts.items()), *self.nest(outer, body)]

    def contraction(self):
        """Sums of products, in an element or in a variable, with the loops in any order."""
        kept, summed = self.pick(
            *[("nm", "w")] * 5, ("n", "m"), ("m", "n"), ("nn", "m"), ("n", "mw"), ("nmw", "w")
        )
        lines = []
        out = self.target(lines, kept)

        def product():
            def factor(skipped):
                axes = [index for k, index in enumerate(self.axes) if k != skipped]
                axes = axes[:: self.pick(1, 1, -1)][:3]
                name = self.source("".join(index.size for index in axes))
                name = out if self.shapes[name] == kept and self.chance(self.feedback) else name
                return f"`{self.at(name, *(self.subscript(i.size, i) for i in axes))}`"

            skipped = self.random.sample(range(len(self.axes) + (len(self.axes) < 3)), 2)
            return f"{factor(skipped[0])} * {factor(skipped[1])}"

        def in_element():
            return self.sometimes(lambda: [f"{self.element(out, 0)} :+ {product()}"], 0.1)

        def point():
            s, own = self.fresh("s"), self.element(out, 0)
            if self.chance(0.4):
                after = [f"{own} := max({own}, T(1))"] * self.chance(0.3)
                return [f"{own} = 0", *self.nest(summed, in_element), *after]
            loops = self.nest(summed, lambda: [f"{s} += {product()}"])
            last = self.pick(s, s, f"max({s} + {self.load()}, T(0))")
            return [f"{s} = {self.pick('0', 'T(0)')}", *loops, f"{own} := {last}"]

        if self.chance(0.4):
            return lines + self.nest(self.in_any_order(kept), point)
        order = self.random.sample(kept + summed, len(kept + summed))
        return lines + self.nest(self.pick(kept + summed, "".join(order)), in_element)

    def convolution(self):
        """It gathers from a window, or spreads over one."""
        lines, shape = [], self.pick("n", "nm")
        out, rank = self.target(lines, shape), len(shape)
        image, weights = self.source(shape), self.source("w" * rank)
        image = out if self.chance(self.feedback) else image

        def level(depth):
            if depth < 2 * rank:
                size = (shape + "w" * rank)[depth]
                bounds = "w" if size == "w" else f"{size} - w + 1"
                return self.counted(Index(self.fresh("i"), size), bounds, lambda: level(depth + 1))
            names = [index.name for index in self.axes]
            places = [
                names[:rank],
                [f"{i} + {d}" for i, d in zip(names, names[rank:], strict=False)],
            ]
            here, there = places[:: self.pick(1, 1, 1, -1)]
            terms = self.at(image, *there), self.at(weights, *names[rank:])
            return [f"{self.at(out, *here)} :+ `{terms[0]}` * `{terms[1]}`"]

        return lines + level(0)

    def scratch_row(self):
        """One row that each iteration fills and then reads, unless some of it is left over."""
        lines, (outer, inner) = [], self.pick("nm", "nm", "mn")
        row = self.local(lines, inner, is_result=self.chance(0.3))
        row = self.source(inner) if self.chance(0.1) else row
        out = self.target(lines, self.pick("nm", outer))
        self.targets.append(row)
        margins = self.pick(*[(0, 0)] * 4, (1, 0))

        def fill():
            return self.sometimes(lambda: self.store(row, self.value(), 0), 0.12)

        def use():
            i = self.indices[-1].name
            taken = self.at(row, self.pick(i, i, f"{inner} - 1 - {i}", f"{i} - 1", "0"))
            if self.shapes[out] == outer:
                return [f"{self.element(out, 0)} :+ `{taken}` * `{self.load()}`"]
            return self.store(out, f"{taken} * {self.value()}", 0)

        def body():
            parts = [self.loop(inner, fill, margins), self.loop(inner, use, (0, 0))]
            return [line for part in parts[:: self.pick(*[1] * 7, -1)] for line in part]

        return lines + self.loop(outer, body)

    def iterate(self):
        """A `while` loop for each element, which takes more steps for some than for others."""
        lines, shape = [], self.pick("n", "n", "nm")
        out = self.target(lines, shape)

        def body():
            z, count = self.fresh("v"), self.fresh("v")
            first = [f"{z} = {self.load()}", f"{count} = 0"]
            with self.scope(Index(count, "k"), Index(count, "k")):
                step = self.pick(
                    [f"{z} = {z} * {z} + {self.load()}"],
                    [f"{z} = {z} // 2 if {z} % 2 == 0 else 3 * {z} + 1"],
                    lambda: self.when(
                        lambda: [f"{z} = {z} * 2 + 1"], lambda: [f"{z} = {z} // 2 + 3"]
                    ),
                    lambda: [f"{z} = {z} * 2 + 1", *self.store(out, z)],
                    lambda: [f"{z} = {z} * 2 + {self.fault()}"],
                )
            limit, alive = self.pick("3 * k", 9), f"{z} {self.pick('< 50', '!= 1', '< 50')}"
            if self.chance(0.6):
                loop = [
                    f"while {count} < {limit} and {alive}:",
                    *indented([*step, f"{count} += 1"]),
                ]
            else:
                leave = [f"if not {alive}:", "    break"]
                loop = [f"for {count} in range({limit}):", *indented([*leave, *step])]
                loop += ["else:", f"    {count} = 20"] * self.chance(0.3)
            return first + loop + self.store(out, self.pick(count, count, z, f"{z} + {count}"))

        return lines + self.nest(shape, body)

    def histogram(self):
        lines, shape = [], self.pick("n", "nm", "nm")
        size = self.pick("w", "w", "w", "m", "n")
        bins = self.target(lines, self.pick(size, size, size, size + "m"))

        def body():
            place = self.pick(
                lambda: self.lookup(self.axes[0], size),
                lambda: self.lookup(self.axes[0], size),
                lambda: f"int({self.load()} % 64) % {size}",
                lambda: f"min(int(abs({self.load()}) % 64), {size} - 1)",
            )
            name, rest = self.fresh("at"), [self.subscript("m")][: len(self.shapes[bins]) - 1]
            own = self.at(bins, name, *rest)
            update = self.pick(
                *[lambda: [f"{own} :{self.pick(*'++-')} {self.pick('1', self.term)}"]] * 5,
                lambda: [f"{own} = {self.pick('min', 'max')}({own}, `{self.load()}`)"],
                lambda: [f"{own} := {self.value()}"],
                lambda: [f"if {own} < 5:", f"    {own} :+ 1"],
                lambda: [f"{own} :+ 1", f"{self.element(bins)} :+ `{own}`"],
            )
            return [f"{name} = {place}", *self.sometimes(lambda: update)]

        return lines + self.nest(shape, body)

    def tallies(self):
        """Bins of the program's own, and a count, in a loop that has branches or checks."""
        lines, shape, count = [], self.pick("n", "n", "nm"), self.fresh("s")
        bins = [self.local(lines, "w", may_be_flat=False) for _ in range(self.pick(1, 2))]
        self.targets += bins
        self.results.append(count)

        def update():
            place = self.pick(self.lookup(self.axes[0], "w"), f"int({self.load()} % 64) % w")
            updates = [f"{self.at(name, place)} :+ {self.pick('1', self.term)}" for name in bins]
            return [*updates, *[f"{count} += 1"] * self.chance(0.5)]

        return [*lines, f"{count} = k", *self.nest(shape, lambda: self.sometimes(update, 0.6))]

    def few_times(self):
        """Loops with a few constant iterations, inside others."""
        lines, shape = [], self.pick("n", "n", "nm")
        out = self.target(lines, shape)

        def inner(total, depth):
            index = Index(self.fresh("d"), "k")
            bounds = self.pick("2", "3", "-1, 2", "1", "0", "4, 0, -2", "9", "10")

            def body():
                if depth and self.chance(0.4):
                    return inner(total, depth - 1)
                i = self.axes[0].name
                place = self.pick(f"({i} + {index.name}) % n", f"{i} - {index.name}", index.name)
                near = self.at(self.source("n"), place)
                step = self.pick(f"{total} :+ `{near}`", f"{total} = {total} % 4 * 2 + {near}")
                return self.sometimes(lambda: [step]) + self.jump(0.1)

            return self.counted(index, bounds, body)

        def point():
            total = self.fresh("s")
            return [f"{total} = T(0)", *inner(total, 1), *self.store(out, total)]

        return lines + self.nest(shape, point)

    def look_ahead(self):
        """In place, from elements that are overwritten only later, or that have been."""
        lines, self.oddness, self.danger, self.feedback = [], 0, 0, 0
        shape = self.pick("n", "n", "nm")
        line = self.target(lines, shape, may_be_flat=False)

        def update():
            *rows, i = (index.name for index in self.axes)
            places = [i, *[f"{i} + 1", f"{i} + 2"] * 4, f"{i} - 1", "-1"]
            near = [self.at(line, *rows, self.pick(*places)) for _ in range(self.pick(1, 2))]
            return [f"{self.at(line, *rows, i)} := {' - '.join(near)} + {self.load()}"]

        return lines + self.nest(shape, update, (1, 2))

    def cursor(self):
        """A subscript that the program counts up itself."""
        lines, shape, count = [], self.pick("n", "n", "nm"), self.fresh("at")
        out = self.target(lines, shape)
        line = (
            f"{out}[{count}]"
            if len(shape) == 1 or out in self.flat
            else f"{out}[{count} // m, {count} % m]"
        )

        def body():
            return [f"{line} := {self.value()}", f"{count} += 1"][:: self.pick(1, 1, 1, -1)]

        self.results.append(count)
        return [*lines, f"{count} = 0", *self.nest(shape, lambda: self.sometimes(body, 0.5))]

    def square(self):
        """Elimination, shortest paths, substitution, transposing and sorting, all in place."""
        lines = []
        a = self.target(lines, "nn")
        h, i, j = (self.fresh(stem) for stem in "hij")
        at = self.at

        def over(name, bounds, write_body):
            return self.counted(Index(name, "n"), bounds, write_body)

        def eliminate():
            def row():
                pivot = [f"{at(a, i, h)} := {at(a, i, h)} - {at(a, h, h)}"] * self.chance(0.6)
                return pivot + over(j, f"{h} + {self.pick(1, 1, 0)}, n", update)

            def update():
                return [f"{at(a, i, j)} :- `{at(a, i, h)}` * `{at(a, h, j)}`"]

            return over(h, "n", lambda: over(i, f"{h} + {self.pick(1, 1, 0)}, n", row))

        def paths():
            def relax():
                return [f"{at(a, i, j)} := min({at(a, i, j)}, {at(a, i, h)} + {at(a, h, j)})"]

            return over(h, "n", lambda: over(i, "n", lambda: over(j, "n", relax)))

        def substitute():
            def update():
                return [f"{at(x, i)} :- `{at(a, i, j)}` * `{at(x, j)}`"]

            ranges = [("n", i), ("n - 1, -1, -1", f"{i} + 1, n"), ("n", f"{i} + 1"), ("n", "n")]
            outer, inner = self.pick(*ranges)
            return over(i, outer, lambda: over(j, inner, update))

        def mirror():
            def swap():
                here, there = at(a, i, j), at(a, j, i)
                return [self.pick(f"{here}, {there} = {there}, {here}", f"{here} := {there} + 1")]

            return over(i, "n", lambda: over(j, self.pick(i, f"{i}, n", "n"), swap))

        def bubble():
            def swap():
                here, there = at(x, j), at(x, f"{j} + 1")
                return [f"if {here} > {there}:", f"    {here}, {there} = {there}, {here}"]

            return over(
                i, "n", lambda: over(j, self.pick(f"n - 1 - {i}", f"{i} % 2, n - 1, 2"), swap)
            )

        write = self.random.choice([eliminate, eliminate, paths, substitute, mirror, bubble])
        x = self.target(lines, "n") if write in (substitute, bubble) else None
        return lines + write()

    def piece(self):
        weights = {
            self.elementwise: 5,
            self.imperfect: 5,
            self.stencil: 5,
            self.wavefront: 4,
            self.table: 22 if self.is_float else 0,
            self.sweep: 5,
            self.records: 2,
            self.recurrence_among_others: 12,
            self.pipeline: 3,
            self.totals: 7,
            self.search: 7,
            self.edges: 6,
            self.totals_of_rows: 5,
            self.contraction: 6,
            self.convolution: 2,
            self.scratch_row: 4,
            self.iterate: 3,
            self.histogram: 6,
            self.tallies: 10,
            self.few_times: 9,
            self.look_ahead: 4,
            self.cursor: 1,
            self.square: 3,
        }
        self.start_nest()
        [write] = self.random.choices(list(weights), list(weights.values()))
        return self.resolved(write())

    def body(self):
        lines = [line for _ in range(self.pick(1, 2, 2, 3)) for line in self.piece()]
        return [*lines, f"return {', '.join(self.results) or None}"]
