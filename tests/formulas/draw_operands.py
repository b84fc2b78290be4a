"""Draws what each operand is: its type, its layout, and how it is decoded."""

from dataclasses import dataclass, replace

from draw_indices import Access, Dimension, bounded_indices, is_inside
from expressions import Expr, Input, apply, at_least, narrow, select, silu, to_int, wide
from formula import Formula
from intervals import FORMATS, choose

SIXTEEN_BIT = ("bfloat16", "bfloat16", "float16")
FP8 = ("float8_e4m3fn", "float8_e4m3fn", "float8_e5m2")
SHORT_NAMES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32", FP8[0]: "e4m3", FP8[2]: "e5m2"}


@dataclass
class Reader:
    """Declares the buffers of one operand, which share its indices and its layout."""

    f: Formula
    access: Access
    order: list[str]
    inside: Expr | None = None  # Where the operand is not zero padding.

    def load(self, suffix: str, type_name: str, role: str = "values", group: int | None = 1) -> tuple[Input, Expr]:
        """An element serves `group` positions along the first reduced axis, or all of them if that is None."""
        f, first = self.f, self.f.reduced[0]
        named = dict(self.access.dimensions)
        if group is None:
            named = {name: each for name, each in named.items() if name not in f.reduced}
        elif group > 1:
            whole = named[first]
            named[first] = Dimension(whole.index // group, lambda sizes: -(-whole.size(sizes) // group))
        dimensions = [named[name] for name in self.order if name in named]
        buffer = f.add_input(self.access.name + suffix, type_name, [each.size for each in dimensions], role)
        for place, each in enumerate(dimensions):
            if each.axis is not None:
                f.extents.setdefault(each.axis, buffer.extent(place) - each.skipped)
        if self.access.padding.startswith("zero") and self.inside is None:
            self.inside = is_inside(buffer, dimensions)
        load = buffer(*bounded_indices(buffer, dimensions, clamps_padding=True))
        if self.access.padding in ("zero_exterior", "repeat_edge"):
            load = self._through_boundary_condition(buffer, dimensions, load)
        return buffer, load

    def _through_boundary_condition(self, buffer: Input, dimensions: list[Dimension], clamped: Expr) -> Expr:
        arguments, is_zero = [buffer.name], self.access.padding == "zero_exterior"
        if is_zero:
            arguments.append(f"cast<{FORMATS[buffer.type_name].halide}>(0)")
        if not self.f.has("all_sides_bounded", 0.4):
            sides = (f"{{0, {buffer.extent(d).text}}}" if each.is_padded else "{}" for d, each in enumerate(dimensions))
            arguments.append(f"{{{', '.join(sides)}}}")
        function, name = "constant_exterior" if is_zero else "repeat_edge", f"{buffer.name}_padded"
        self.f.statements.append(f"const Func {name} = BoundaryConditions::{function}({', '.join(arguments)});")
        indices = bounded_indices(buffer, dimensions, clamps_padding=False)
        text = f"{name}({', '.join(each.text for each in indices)})"
        if not is_zero:
            return replace(clamped, text=text)
        is_float = FORMATS[buffer.type_name].significant_bits > 0
        masked = choose if is_float else lambda inside, value, _: inside * value
        return replace(apply("", masked, is_inside(buffer, dimensions), clamped, 0), text=text)

    def widened(self, suffix: str, type_name: str, role: str = "values", group: int | None = 1) -> Expr:
        buffer, load = self.load(suffix, type_name, role, group)
        return buffer.widen(load)

    def padded(self, value: Expr, is_integer: bool) -> Expr:
        if self.access.padding != "zero_select" or self.inside is None:
            return value
        if is_integer:
            return apply("select({}, {}, 0)", lambda inside, each: inside * each, self.inside, value)
        return select(self.inside, value, 0.0)


def draw_layout(f: Formula, access: Access) -> Reader:
    order = list(access.dimensions)
    if f.has(f"permuted_{access.name}", 0.2):
        f.chance.shuffle(order)
    elif f.has(f"transposed_{access.name}", 0.15):
        order.insert(0, order.pop(order.index(next(axis for axis in access.free if axis in order))))
    return Reader(f, access, order)


def nibbles(reader: Reader) -> Expr:
    f = reader.f
    word = f.pick("uint8", "uint8", "uint32")
    f.has(f"nibbles_of_{word}")
    count, k = 2 if word == "uint8" else 8, reader.access.dimensions[f.reduced[0]].index
    words = reader.load("", word, group=count)[1]
    code = to_int(apply("({}) & 15", lambda each: each & 15, words >> k % count * 4))
    zero = f.pick_feature("constant_zero", "scalar_zero", "zero_points", "no_zero")
    if zero == "zero_points":
        return code - to_int(reader.load("_zero", "uint8", "nibbles", f.pick(32, 64, 128))[1])
    return (
        code if zero == "no_zero" else code - f.parameter(f"{reader.access.name}_zero", zero == "constant_zero", 8, 7)
    )


def decoded(reader: Reader, type_name: str) -> Expr:
    """An operand that is computed, to be multiplied by one of this 16-bit type."""
    f = reader.f
    kind = f.pick("nibbles", "nibbles", "nibbles", "int8", "two_loads")
    f.has(f"{kind}_{reader.access.name}")
    if kind == "two_loads":
        gate, up = reader.widened("", type_name), reader.widened("_other", f.pick(type_name, "float32"))
        value = f.pick(gate * up, gate + up, at_least(gate, 0.0) * up, silu(gate) * up)
    else:
        code = nibbles(reader) if kind == "nibbles" else to_int(reader.load("", "int8")[1])
        group, scale_type = f.pick(32, 64, 128, 128, None), f.pick(type_name, type_name, "float32")
        f.has(f"group_{group}" if group else "row_scales")
        buffer, scale = reader.load("_scale", scale_type, "scales", group)
        if scale_type == type_name and f.has("narrow_arithmetic", 0.4):
            # An integer times a 16-bit float is a 16-bit float.
            exact = narrow(wide(code) * scale, type_name)
            return wide(replace(exact, text=(code * scale).text))
        value = wide(code) * buffer.widen(scale)
    return value if f.has("unrounded", 0.25) else wide(narrow(value, type_name))


@dataclass
class Operands:
    a: Expr
    b: Expr
    kind: str

    @property
    def is_eight_bit(self) -> bool:
        return self.kind in ("fp8", "scaled_fp8", "integer")


def draw_operands(f: Formula, a: Access, b: Access) -> Operands:
    kind = f.chance.choices(
        ("16_bit", "decoded", "integer", "fp8", "scaled_fp8", "fp32", "mixed"), (36, 26, 11, 6, 4, 8, 9)
    )[0]
    f.has(kind)
    readers, usual = [draw_layout(f, a), draw_layout(f, b)], f.pick(*SIXTEEN_BIT)
    types = {
        "integer": [f.pick("int8", "int8", "uint8") for _ in readers],
        "fp8": [f.pick(*FP8) for _ in readers],
        "scaled_fp8": [FP8[0]] * 2,
        "fp32": ["float32"] * 2,
        "mixed": f.chance.sample([usual, f.pick(*FP8, "float32", "float16" if usual == "bfloat16" else "bfloat16")], 2),
    }.get(kind, [usual] * 2)
    f.has("*".join(SHORT_NAMES.get(each, each) for each in types))
    is_decoded = f.pick(*[(False, True)] * 7, (True, False), (True, False), (True, True))
    values = []
    for reader, type_name, decodes in zip(readers, types, is_decoded, strict=True):
        if kind == "integer":
            value = to_int(reader.load("", type_name)[1])
        elif kind == "decoded" and decodes:
            value = decoded(reader, type_name)
        else:
            value = reader.widened("", type_name)
        if kind == "scaled_fp8":
            value = value * reader.widened("_scale", "float32", "scales", 128)
        values.append(reader.padded(value, kind == "integer"))
    return Operands(values[0], values[1], kind)
