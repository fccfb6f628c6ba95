"""Reading steps from the printer's text, so that the test of a pass goes from text to text."""

import ast
import re
import textwrap

import numpy as np

from autodiff.compiler.ir.printer import Printer
from autodiff.compiler.ir.steps import Constant, Loop, Memory, Ref, Routine, extent, temporary

OPERAND = re.compile(r"([bt]\d+)([+-]\d+)?(?::(\w+))?\[([^\]]*)\]|([^\s,]+)")
STEP = re.compile(r"(?:(.*?) (\+|max|min|)= )?(routine '.*'|(?!inf)[a-z_]\w+(?= ))?(.*)")
COMBINES = {"+": "add", "max": "maximum", "min": "minimum"}
SITE = compile("", "<ir>", "exec"), 0


def parse(text):
    """The steps, and a Printer that knows their names. A Memory is as large as its views reach."""
    memories = {}

    def operand(name, offset, dtype, axes, number):
        if number:
            number, _, dtype = number.partition(":")
            value = float(number) if "inf" in number else ast.literal_eval(number)
            return Constant.of(value, np.dtype(dtype or type(value)))
        dtype, axes = np.dtype(dtype or float), [a.split(":") for a in axes.split(",") if a]
        shape = tuple(int(axis[0]) for axis in axes)
        strides = tuple(int(axis[1]) * dtype.itemsize for axis in axes if axis[1:])
        strides, offset = (
            strides or temporary(shape, dtype).strides,
            int(offset or 0) * dtype.itemsize,
        )
        memory = memories.setdefault(name, Memory(0, None, name[0] == "t", name[0] == "t"))
        memory.size = max(memory.size, offset + extent(shape, strides)[1] + dtype.itemsize)
        return Ref(memory, 0, offset, shape, strides, dtype)

    steps = []
    for line in lines_of(text):
        left, combine, op, right = STEP.fullmatch(line).groups()
        writes, reads = ([operand(*x) for x in OPERAND.findall(s or "")] for s in (left, right))
        if op and op.startswith("routine"):
            steps.append(Routine(op[9:-1], "", reads, writes, SITE))
        else:
            shape, target = (writes + reads)[0].shape, writes[0] if writes else None
            combine = COMBINES.get(combine)
            steps.append(Loop(op or "copy", shape, target, tuple(reads), SITE, combine))
    printer = Printer()
    printer.names = {memory: name for name, memory in memories.items()}
    return steps, printer


def lines_of(text):
    return textwrap.dedent(text).strip("\n").splitlines()


def assert_rewrites(rewrite, before, after=None):
    """`rewrite` turns the steps `before` into those `after`; without those, it changes nothing."""
    steps, printer = parse(before)
    assert list(printer.lines(rewrite(steps))) == lines_of(before if after is None else after)
