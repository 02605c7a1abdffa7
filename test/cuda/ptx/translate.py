"""Translate PTX to C: translate.py <kernels.ptx >kernels.c

Each kernel becomes a function that runs one thread, and each instruction one statement. That is
enough for kernels whose threads never cooperate. Whatever is not listed here, down to a modifier of
an opcode, stops the translation. runtime.h has the types and helpers that the output uses.
"""

import re
import sys
from collections.abc import Callable, Iterator

INTEGER = "[bsu](?:8|16|32|64)"
UNSIGNED = "[bu](?:16|32|64)"
FLOAT = "f32|f64"
ANY = f"{INTEGER}|{FLOAT}"

SPECIAL_REGISTERS = {"%tid.x": "at->thread", "%ctaid.x": "at->block", "%nctaid.x": "at->blocks"}
REGISTER = r"%[a-z]+\d*"
OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^",
}  # fmt: skip
RELATIONS = {"eq": "==", "ne": "!=", "neu": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class UnknownError(Exception):
    pass


# ---- Operands. A register holds 64 bits, of which an instruction reads as many as its type has.


def bits(kind: str) -> int:
    return int(kind[1:])


def raw(operand: str) -> str:
    if re.fullmatch(REGISTER, operand):
        return operand.replace("%", "r_")
    if re.fullmatch(r"0f[0-9A-F]{8}|0d[0-9A-F]{16}", operand):
        return f"0x{operand[2:]}ULL"
    if re.fullmatch(r"(-?\d+|0x[0-9A-Fa-f]+)U?", operand):
        return f"{int(operand.removesuffix('U'), 0) % 2**64}ULL"
    if re.fullmatch(r"\w+_param_0", operand):
        return "0ULL"  # An address among the parameters is an offset.
    if operand in SPECIAL_REGISTERS:
        return SPECIAL_REGISTERS[operand]
    raise UnknownError(f"the operand {operand}")


def get(kind: str, operand: str) -> str:
    return f"as_{kind}({raw(operand)})" if kind[0] == "f" else f"({kind}){raw(operand)}"


def put(kind: str, operand: str, value: str) -> str:
    value = f"from_{kind}({value})" if kind[0] == "f" else f"({kind})({value})"
    return f"{raw(operand)} = {value};"


def elements(vector: str) -> list[str]:
    return vector.strip("{}").replace(" ", "").split(",")


def address(operand: str) -> str:
    return " + ".join(map(raw, operand.strip("[]").split("+")))


# ---- Instructions. A rule gets the groups of its pattern, and then the operands.

Rule = Callable[..., str]
RULES: dict[str, Rule] = {}


def rule(pattern: str) -> Callable[[Rule], Rule]:
    return lambda function: RULES.setdefault(pattern.replace(".", r"\."), function)


@rule("bra(?:.uni)?")
def branch(label: str) -> str:
    return f"goto {label.lstrip('$')};"


@rule("ret")
def leave() -> str:
    return "return;"


@rule(f"ld.(param|global.cg)(?:.v[24])?.({ANY})")
def load(space: str, kind: str, vector: str, place: str) -> str:
    kind, registers = kind.replace("f", "b"), elements(vector)
    call = "read_parameter" if space == "param" else "read_global"
    return f"{kind} v[{len(registers)}]; {call}(at, v, {address(place)}, sizeof v); " + " ".join(
        put(kind, register, f"v[{i}]") for i, register in enumerate(registers)
    )


@rule(f"st.global.cg(?:.v[24])?.({INTEGER})")
def store(kind: str, place: str, vector: str) -> str:
    values = ", ".join(get(kind, register) for register in elements(vector))
    return f"{kind} v[] = {{{values}}}; write_global(at, {address(place)}, v, sizeof v);"


@rule("red.global.add.u64")
def add_atomically(place: str, value: str) -> str:
    return f"*(u64 *)at->global({address(place)}, 8, true) += {raw(value)};"


@rule(f"mov.({ANY}|pred)")
def move(kind: str, to: str, source: str) -> str:
    if "{" not in to + source:
        return put(kind.replace("f", "b"), to, raw(source))
    low, high = elements(to if "{" in to else source)
    shift = bits(kind) // 2
    half = f"b{shift}"
    if "{" in to:
        return put(half, low, raw(source)) + put(half, high, f"{raw(source)} >> {shift}")
    return put(kind, to, f"(u64){get(half, high)} << {shift} | {get(half, low)}")


@rule(f"selp.({ANY})")
def select(kind: str, to: str, a: str, b: str, condition: str) -> str:
    return put(kind.replace("f", "b"), to, f"{raw(condition)} ? {raw(a)} : {raw(b)}")


@rule(f"cvt.({INTEGER}).({INTEGER})")
@rule(f"cvt.rn.({FLOAT}).({INTEGER})")
@rule("cvt.rn.(f16|f32).(f32|f64)")
@rule("cvt.(f32|f64).(f16|f32)")
def convert(kind: str, source_kind: str, to: str, source: str) -> str:
    return put(kind, to, get(source_kind, source))


@rule("cvt.rzi.([su]32|[su]64).f64")
def truncate(kind: str, to: str, source: str) -> str:
    return put(kind, to, f"truncate_to_{kind}({get('f64', source)})")


@rule(f"setp.(eq|ne|lt|le|gt|ge).({INTEGER})")
@rule(f"setp.(eq|neu|lt|le|gt|ge).({FLOAT})")
def compare(name: str, kind: str, to: str, a: str, b: str) -> str:
    return put("pred", to, f"{get(kind, a)} {RELATIONS[name]} {get(kind, b)}")


@rule(f"setp.nan.({FLOAT})")
def either_is_nan(kind: str, to: str, a: str, b: str) -> str:
    return put("pred", to, f"isunordered({get(kind, a)}, {get(kind, b)})")


@rule(f"(add|sub|div|rem).({INTEGER})")
@rule(f"(mul).lo.({INTEGER})")
@rule(f"(and|or|xor).({INTEGER}|pred)")
@rule(f"(add|sub|mul|div).rn.({FLOAT})")
def binary(name: str, kind: str, to: str, a: str, b: str) -> str:
    return put(kind, to, f"{get(kind, a)} {OPERATORS[name]} {get(kind, b)}")


@rule(f"(min|max).({INTEGER})")
def extreme(name: str, kind: str, to: str, a: str, b: str) -> str:
    a, b = get(kind, a), get(kind, b)
    return put(kind, to, f"{a} {'<' if name == 'min' else '>'} {b} ? {a} : {b}")


@rule(f"(neg|not).({INTEGER}|pred)")
def unary(name: str, kind: str, to: str, a: str) -> str:
    sign = "!" if kind == "pred" else "-" if name == "neg" else "~"
    return put(kind, to, sign + get(kind, a))


@rule("mul.(wide|hi).u32")
def wide_product(part: str, to: str, a: str, b: str) -> str:
    shift = 32 if part == "hi" else 0
    return put("u64", to, f"(u64){get('u32', a)} * {get('u32', b)} >> {shift}")


def add_with_carry(kind: str, to: str, a: str, b: str, carry: str, sets_carry: str) -> str:
    total = f"u128 total = (u128)({kind})({a}) + ({kind})({b}) + {carry}; " + put(kind, to, "total")
    return total + (f" carry = total >> {bits(kind)};" if sets_carry else "")


@rule("(add|sub)()(.cc).[su](32|64)")
@rule("(add|sub)(c)(.cc|).[su](32|64)")
def extended_sum(name: str, adds_carry: str, cc: str, width: str, to: str, a: str, b: str) -> str:
    """A GPU subtracts by adding the complement, so its flag is a carry and not a borrow.

    nvcc's 128-bit division relies on that, as it follows sub.cc with addc.
    """
    carry = "carry" if adds_carry else "1" if name == "sub" else "0"
    return add_with_carry(f"u{width}", to, raw(a), "~" * (name == "sub") + raw(b), carry, cc)


@rule("mad(c|).(lo|hi)(.cc|).u32")
@rule("mad().(lo)().s32")
def multiply_add(adds_carry: str, part: str, cc: str, to: str, a: str, b: str, c: str) -> str:
    product = f"(u64){get('u32', a)} * {get('u32', b)} >> {32 if part == 'hi' else 0}"
    return add_with_carry("u32", to, product, raw(c), "carry" if adds_carry else "0", cc)


@rule(f"(shl).({UNSIGNED})")
@rule(f"(shr).({INTEGER})")
def shift(name: str, kind: str, to: str, a: str, count: str) -> str:
    """A count above the type's width counts as that width, which 128 bits can take."""
    wide, sign = ("s128", ">>") if name == "shr" else ("u128", "<<")
    return put(kind, to, f"({wide}){get(kind, a)} {sign} at_most_64({raw(count)})")


@rule("(shf.l.wrap|prmt|clz).(b32)")
@rule("(bfi).(b32|b64)")
def helper(name: str, kind: str, to: str, *sources: str) -> str:
    arguments = ", ".join(get(kind, source) for source in sources)
    return put(kind, to, f"{name.replace('.', '_')}({arguments})")


@rule("rcp.approx.f32")
def reciprocal(to: str, a: str) -> str:
    """A GPU's may be off by one in the last place. It is only the first guess of a division."""
    return put("f32", to, f"1 / {get('f32', a)}")


def instruction(opcode: str, operands: list[str]) -> str:
    for pattern, translate in RULES.items():
        if match := re.fullmatch(pattern, opcode):
            return translate(*match.groups(), *operands)
    raise UnknownError(f"the opcode {opcode}")


# ---- Kernels

HEADER = re.compile(r"\s*\.version \S+\s+\.target \S+\s+\.address_size 64\s+")
ENTRY = re.compile(
    r"(?P<name>\w+)\(\s*\.param \.align 8 \.b8 \w+\[(?P<bytes>\d+)\]\s*\)"
    r"\s*\.maxntid (?P<threads>\d+), 1, 1\s*\{(?P<body>.*)\}\s*",
    re.DOTALL,
)
INSTRUCTION = re.compile(r"(?:@(?P<negated>!?)(?P<guard>%p\d+)\s+)?(?P<opcode>\S+)\s*(?P<rest>.*)")


def statement(line: str) -> str:
    if line.endswith(":"):
        return f"{line.lstrip('$')};"
    if not line or line.startswith((".reg ", '.pragma "nounroll"')):
        return ""
    if not (match := INSTRUCTION.fullmatch(line)):
        raise UnknownError(f"the line {line}")
    operands = [word.strip() for word in re.findall(r"\{.*?\}|[^,\s][^,]*", match["rest"])]
    guard = f"if ({match['negated']}{raw(match['guard'])}) " if match["guard"] else ""
    return f"{guard}{{ {instruction(match['opcode'], operands)} }}"


def kernel(name: str, body: str) -> Iterator[str]:
    registers = sorted(set(re.findall(rf"{REGISTER}\b(?![.<])", body)))
    yield f"static void run_{name}(const ptx_thread *at) {{"
    yield "u64 carry = UNSET, " + ", ".join(f"{raw(r)} = UNSET" for r in registers) + ";"
    # Braces around a whole instruction only limit the scope of its registers.
    for line in body.splitlines():
        yield statement(line.strip().removeprefix("{").removesuffix("}").strip().removesuffix(";"))
    yield "}"


def module(ptx: str) -> Iterator[str]:
    header, *entries = re.sub("//.*", "", ptx).split(".visible .entry ")
    if not HEADER.fullmatch(header):
        raise UnknownError(f"the header {header!r}")
    yield '#include "test/cuda/ptx/runtime.h"'
    for text in entries:
        if not (entry := ENTRY.fullmatch(text)):
            raise UnknownError(f"the form of the kernel {text.partition('(')[0]}")
        name = entry["name"]
        yield from kernel(name, entry["body"])
        yield f"const ptx_kernel {name} = {{run_{name}, {entry['bytes']}, {entry['threads']}}};"


if __name__ == "__main__":
    try:
        print("\n".join(filter(None, module(sys.stdin.read()))))
    except UnknownError as error:
        sys.exit(f"translate.py does not know {error}")
