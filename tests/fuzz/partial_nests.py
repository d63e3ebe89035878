"""Loops of which only a part or a range can be a kernel, and short ones inside others."""

from fuzz.nest_parts import Index
from fuzz.nests import NestWriter

FIRST = 1003


def is_partial(seed):
    return seed >= FIRST and seed % 20 == FIRST % 20


class PartialWriter(NestWriter):
    def heavy(self, number):
        """A small integer that takes long to compute, and that is an error for some numbers."""
        return self.pick(
            f"T(math.sqrt(abs(float({number}))) % 99 // 1)",
            f"T(math.log(100.0 - float({number})) > 4.58)",
            f"T(math.exp(8 * float({number})) > 2)",
            f"T(int({number}) % 5 + 7 // (k + 1))",
        )

    def before_recurrence(self):
        lines, shape, s = [], self.pick("n", "n", "nm"), self.fresh("s")
        out, bins = self.target(lines, shape), self.target(lines, "w")
        self.results.append(s)

        def body():
            first = self.define(f"{self.heavy(self.load())} + {self.heavy(self.load())}")
            v = self.scalars[-1]
            parts = [
                [f"{s} = {s} % 5 * 2 + {v}"],
                lambda: self.store(out, f"{s} + {self.value(0)}"),
                lambda: self.sometimes(lambda: [f"{bins}[int({v} % 64) % w] :+ 1"]),
                lambda: [f"{bins}[{self.lookup(self.axes[0], 'w')}] := {v}"],
                lambda: [f"{s} = {s} % 3 + {self.fault()}"],
                lambda: self.define(self.heavy(self.load())),
            ]
            rest = self.random.sample(parts[1:], self.pick(0, 1, 2)) + parts[:1]
            rest = [line for part in rest[:: self.pick(1, -1)] for line in self.pick(part)]
            return self.jump(0.05) + first + rest

        return [*lines, f"{s} = T(1)", *self.nest(shape, body)]

    def after_recurrence(self):
        lines, shape = [], self.pick("n", "n", "nm")
        s, total, out = self.fresh("s"), self.fresh("s"), self.target(lines, shape)
        self.results += [s, total]

        def body():
            seen = self.pick(s, s, s, self.load(), self.element(out, 0.7))
            parts = [
                [f"{s} = {s} % 3 * 2 + {self.load()}"],
                [f"{total} += {self.heavy(s)} + {self.heavy(seen)}"],
                self.store(out, self.pick(s, s, total)) * self.chance(0.5),
            ]
            return [line for part in self.random.sample(parts, 3) for line in part]

        return [*lines, f"{s}, {total} = T(1), T(0)", *self.nest(shape, body)]

    def periodic(self):
        lines, shape, s = [], self.pick("n", "nm", "nm"), self.fresh("s")
        source, out = self.source(shape, False), self.target(lines, self.pick(shape, "n"))
        source = self.pick(*[source] * 7, out) if self.shapes[out] == shape else source
        self.results.append(s)

        def place(index):
            i, size = index.name, index.size
            shift = self.pick("+ 1", "- 1", "+ o", "- 2", "+ 40")
            return self.pick(i, *[f"({i} {shift}) % {size}"] * 3, f"{i} - 1", f"{i} - 2")

        def body():
            near = [f"`{self.at(source, *map(place, self.axes))}`" for _ in range(self.pick(1, 3))]
            total = " + ".join(near)
            return self.pick([f"{s} += {total}"], [f"{self.element(out, 0)} :+ {total}"])

        return [*lines, f"{s} = {self.pick('0', 'T(0)')}", *self.nest(shape, body, (0, 0))]

    def offset_by_data(self):
        """As in a knapsack. The element that is read lies ahead in some rounds, or behind."""
        lines, self.feedback = [], 0
        line = self.target(lines, "m")

        def round_of():
            shift, j = self.lookup(self.axes[0], "w"), self.fresh("j")
            bounds, other = self.pick(
                *[(f"m - 1, max({shift}, 0) - 1, -1", f"{j} - {shift}")] * 3,
                (f"m - abs({shift})", f"{j} + {shift}"),
                ("3, m - w", f"{j} + {shift}"),
                ("m", f"{j} - {shift}"),
            )
            value = f"max({self.at(line, j)}, {self.at(line, other)} + {self.load()})"
            return self.counted(Index(j, "m"), bounds, lambda: [f"{self.at(line, j)} := {value}"])

        return lines + self.loop("n", round_of)

    def meeting(self):
        """One iteration stores to the element that all of them load."""
        lines = []
        table = self.target(lines, "nm", may_be_flat=False)

        def body():
            i, j = (index.name for index in self.axes)
            fixed = self.at(table, self.pick(i, i, "k"), self.pick(f"{i} % m", "k", "m // 2", "-1"))
            own = self.at(table, i, j)
            update = self.sometimes(lambda: [f"{own} := {own} - {fixed} + {self.load()}"])
            return update + [f"{own} := {own} + {fixed}"] * self.chance(0.2)

        return lines + self.nest("nm", body)

    def pairs(self):
        """A triangle, with a short loop inside."""
        lines, total = [], self.fresh("s")
        points, out = self.source("nw", False), self.target(lines, "nn")
        i, j, s = self.fresh("i"), self.fresh("j"), self.fresh("s")
        self.results.append(total)

        def gap():
            d = self.axes[-1].name
            return [f"{s} += abs(`{self.at(points, i, d)}` - `{self.at(points, j, d)}`) % 4"]

        def pair():
            uses = [f"{self.at(out, i, j)} := {s}", f"{self.at(out, j, i)} := {s}"]
            uses = self.pick(uses, uses[:1], [f"{total} += {s} % 2"])
            return [f"{s} = T(0)", *self.loop("w", gap), *self.sometimes(lambda: uses)]

        def row():
            return self.counted(Index(j, "n"), self.pick(i, f"{i} + 1, n"), pair)

        return [*lines, f"{total} = T(0)", *self.counted(Index(i, "n"), "n", row)]

    def window(self):
        """It is cut off at one edge or at both."""
        lines, shape, s = [], self.pick("n", "n", "nm"), self.fresh("s")
        source, out = self.source(shape, False), self.target(lines, shape)
        starts, update = self.pick(
            ("T(0)", "{0} += `{1}`"), ("T(9)", "{0} = min({0}, {1})"), ("T(0)", "{0} = {1} - {0}")
        )

        def over(axes, places):
            if not axes:
                return [update.format(s, self.at(source, *places))]
            (i, size, _), j = axes[0], self.fresh("j")
            first = self.pick(*[f"max(0, {i} - {self.pick(1, 'k', 'w', 'o')})"] * 3, i, f"{i} - 1")
            stop = self.pick(*[f"min({i} + {self.pick(2, 'k', 'o')}, {size})"] * 3, i, f"{i} + 1")
            inner = Index(j, "w")
            return self.counted(inner, f"{first}, {stop}", lambda: over(axes[1:], [*places, j]))

        def point():
            return [f"{s} = {starts}", *over(self.axes, []), *self.store(out, s, 0)]

        return lines + self.nest(shape, point, (0, 0))

    def small_products(self):
        """Of matrices as they are or transposed, and with vectors, in a loop."""
        lines, self.has_array_statements = [], True
        a, b = self.source("nw", False), self.source("wm", False)
        a, b = (self.pick(x, f"{self.source(own, False)}.T") for x, own in ((a, "wn"), (b, "mw")))
        out = self.local(lines, "nm", may_be_flat=False)

        def body():
            self.spend(1, more="nm")
            step = self.indices[-1].name
            factors = [f"(np.abs({x}) % 4 + {step})" if self.chance(0.3) else x for x in (a, b)]
            product = self.pick("{} @ {}", "{} @ {}", "({} @ {}[:, 0])[:, None]", "{}[0] @ {}")
            return [f"{out} :+ {product.format(*(f'`{each}`' for each in factors))}"]

        return lines + self.repeated(body)

    def piece(self):
        self.start_nest()
        kinds = self.before_recurrence, self.after_recurrence, self.periodic, self.offset_by_data
        kinds += self.meeting, self.pairs, self.window, self.small_products
        return self.resolved(self.random.choice(kinds)())
