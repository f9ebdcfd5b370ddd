"""Writes the C API's declarations and definitions from the schemas of the installed package."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pullback import _core

ROOT = Path(__file__).parents[1]
HEADER = ROOT / "include/pullback/c_api.h"
SOURCE = ROOT / "src/c_api/ops.cpp"
WIDTH = 100

TYPES = {
    "flag": "bool",
    "integer": "int64_t",
    "integer?": "const int64_t*",
    "real": "double",
    "real?": "const double*",
    "number": "PullbackScalar",
    "dims?": "const PullbackAxes*",
    "functors": "const char*",
    "text": "const char*",
}
ROLES = {
    "values": "",
    "wide or same": "May have the wide type.",
    "wide": "The wide type.",
    "indices": "int64.",
    "labels": "int32 or int64.",
    "shape": "Only its shape is used.",
}
# A supplied output says its own shape and dtype, and `accumulate` has a parameter of its own.
IMPLIED = {"shape", "dtype", "accumulate"}


@dataclass(frozen=True)
class Function:
    op: str

    @property
    def kernel(self) -> _core.Kernel:
        return _core.kernel(self.op)

    @property
    def forward(self) -> "Function":
        """A backward takes the options of its forward."""
        return Function(self.op.removesuffix("_grad"))

    @property
    def attributes(self) -> dict[str, str]:
        left_out = IMPLIED | self.kernel.requests
        return {k: kind for k, kind in self.kernel.attributes.items() if k not in left_out}

    @property
    def options(self) -> dict[str, str]:
        return {k: kind for k, kind in self.attributes.items() if k in self.kernel.defaults}

    @property
    def required(self) -> dict[str, str]:
        return {k: kind for k, kind in self.attributes.items() if k not in self.options}

    @property
    def outputs(self) -> dict[str, str]:
        every = self.kernel.outputs | self.kernel.optional_outputs
        return {"out" if name == "result" else name: role for name, role in every.items()}

    @property
    def gradients(self) -> list[str]:
        return [name for name in self.outputs if self != self.forward and name.startswith("d")]

    @property
    def struct(self) -> str:
        return f"Pullback{self.forward.op.title().replace('_', '')}Options"

    @property
    def maker(self) -> str:
        return f"pullback_{self.forward.op}_options"

    def parameters(self) -> Iterator[tuple[str, str]]:
        """Each with its comment."""
        yield "const PullbackContext* context", ""
        for name, role in self.kernel.inputs.items():
            nullable = "May be NULL. " if name in self.kernel.optional_inputs else ""
            yield f"const DLTensor* {name}", nullable + ROLES[role]
        for name, kind in self.required.items():
            yield f"{TYPES[kind]} {name}", ""
        if self.options:
            yield f"const {self.struct}* options", ""
        for name, role in self.outputs.items():
            yield f"const DLTensor* {name}", f"Written. {ROLES[role]}"
        if self.gradients:
            yield "uint32_t accumulate", ""

    def default(self, option: str) -> str:
        text = self.kernel.defaults[option]
        spelled = {
            "flag": "true" if text == "1" else "false",
            "number": f"{{{text}, 0, 0}}",
            "text": f'"{text}"',
        }
        return spelled.get(self.options[option], text or "NULL")


def commented(lines: list[tuple[str, str]]) -> str:
    width = max((len(code) for code, comment in lines if comment), default=0)
    return "".join(
        f"{code:{width}}  ///< {comment.strip()}\n" if comment else f"{code}\n"
        for code, comment in lines
    )


def wrapped(opening: str, items: list[str], closing: str) -> str:
    """On one line if it fits, or else with the items on lines of their own."""
    if len(line := opening + ", ".join(items) + closing) <= WIDTH:
        return line + "\n"
    indent = " " * (len(opening) - len(opening.lstrip()) + 4)
    lines = [opening, indent + items[0]]
    for item in items[1:]:
        if len(f"{lines[-1]}, {item}{closing}") <= WIDTH:
            lines[-1] += f", {item}"
        else:
            lines[-1:] = [lines[-1] + ",", indent + item]
    return "\n".join(lines) + closing + "\n"


def bits_declaration(functions: list[Function]) -> str:
    bits = {(place, name) for f in functions for place, name in enumerate(f.gradients)}
    if len(bits) != len({name for _, name in bits}):
        raise SystemExit("a gradient's name must have one place among the outputs of every op")
    return (
        "/// The bits of a backward's `accumulate`: the gradients to add to their outputs.\n"
        "enum {\n"
        + "".join(
            f"  PULLBACK_ADD_{name.upper()} = {1 << place},\n" for place, name in sorted(bits)
        )
        + "};\n"
    )


def options_declaration(f: Function) -> str:
    fields = [(f"  {TYPES[kind]} {name};", f.default(name)) for name, kind in f.options.items()]
    return (
        f"typedef struct {f.struct} {{\n"
        + commented([("  size_t struct_size;", ""), *fields])
        + f"}} {f.struct};\n{f.struct} {f.maker}(void);\n"
    )


def declaration(f: Function) -> str:
    *first, (last, comment) = f.parameters()
    lines = [(f"    {code},", words) for code, words in first] + [(f"    {last});", comment)]
    return f"PullbackStatus pullback_{f.op}(\n" + commented(lines)


def options_definition(f: Function) -> str:
    values = [f"sizeof({f.struct})", *(f.default(k).replace("NULL", "nullptr") for k in f.options)]
    return f"{f.struct} {f.maker}() {{\n" + wrapped("  return {", values, "};") + "}\n"


def definition(f: Function) -> str:
    operands = ["{" + ", ".join(names) + "}" for names in (f.kernel.inputs, f.outputs)]
    steps = [f'call.set("{name}", {name});' for name in f.required]
    if f.options:
        steps.append(f'if (call.has(options, "{f.maker}")) {{')
        steps += [*(f'  call.set("{name}", options->{name});' for name in f.options), "}"]
    if f.gradients:
        steps.append(f"call.accumulate(accumulate, {len(f.gradients)});")
    return (
        wrapped(f"PullbackStatus pullback_{f.op}(", [code for code, _ in f.parameters()], ") {")
        + "  return guarded([&] {\n"
        + wrapped("    Invocation call(", [f'"{f.op}"', *operands], ");")
        + "".join(f"    {step}\n" for step in [*steps, "call.run(context);"])
        + "  });\n}\n"
    )


def generated() -> dict[Path, str]:
    """Each file with a new text between its two clang-format markers."""
    functions = [Function(op) for op in {name for name, _, _ in _core.kernels()}]
    functions.sort(key=lambda f: (f.forward.op, f.op))
    parts: dict[Path, list[str]] = {HEADER: [bits_declaration(functions)], SOURCE: []}
    for f in functions:
        if f.options and f == f.forward:
            parts[HEADER].append(options_declaration(f))
            parts[SOURCE].append(options_definition(f))
        parts[HEADER].append(declaration(f))
        parts[SOURCE].append(definition(f))
    between = re.compile(r"(?<=// clang-format off\n).*(?=// clang-format on)", re.DOTALL)
    return {
        path: between.sub("\n".join(["", *texts, ""]), path.read_text())
        for path, texts in parts.items()
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
