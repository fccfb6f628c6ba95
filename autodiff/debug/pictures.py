"""A tape as Graphviz source, and as an SVG picture that needs no Graphviz."""

from autodiff.debug.graph import Box, graph_of
from autodiff.debug.summary import recording_of
from autodiff.tape import GradientTape

_MARKUP = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_DOT = str.maketrans({"&": "&amp;", "\\": "\\\\", '"': '\\"'})
_INK, _FAINT, _LOOP = "#1f2933", "#616e7c", "#c2570c"
_LETTER, _ROW, _HEIGHT, _PAD = 7.3, 38, 24, 10  # pixels, for a monospaced font of 12


def to_dot(tape: GradientTape) -> str:
    """The recorded operations as a graph in Graphviz's DOT language. Long loops are folded.

    Examples:
        >>> with ad.GradientTape() as tape:
        ...     y = np.exp(tape.watch(1.0))
        >>> "n0 -> n1;" in tape.to_dot()
        True
    """
    graph = graph_of(recording_of(tape))
    lines = ["digraph tape {", '  node [shape=box, style="rounded,filled", fontname=monospace];']
    for number, box in enumerate(graph.boxes):
        parts = (_shortened(x, 70).translate(_DOT) for x in (box.title, box.type, box.line) if x)
        label = "\\n".join(parts)
        lines.append(f'  n{number} [label="{label}", fillcolor="{_fill(box)}"];')
    for start, end in graph.arrows:
        style = "" if start < end else f' [style=dashed, color="{_LOOP}", constraint=false]'
        lines.append(f"  n{start} -> n{end}{style};")
    return "\n".join([*lines, "}\n"])


def to_svg(tape: GradientTape) -> str | None:
    """One row for each box, in the order of running. None if there is nothing to draw."""
    graph = graph_of(tape.recorder)
    if not graph.boxes:
        return None
    labels = [f"{_shortened(box.title, 40)}  {_shortened(box.type, 30)}" for box in graph.boxes]
    notes = [_shortened(box.line or "", 80) for box in graph.boxes]
    left = _PAD + max(_reach(start, end) for start, end in graph.arrows)
    width = round(_LETTER * max(map(len, labels))) + 2 * _PAD
    # Lines start clear of the arcs that close loops.
    right = left + width + _PAD + max([_reach(a, b) for a, b in graph.arrows if a >= b], default=0)
    parts = [_arrow(start, end, left, width) for start, end in graph.arrows]
    for row, (box, label, note) in enumerate(zip(graph.boxes, labels, notes)):
        parts.append(
            f'<rect x="{left}" y="{_middle(row) - _HEIGHT // 2}" width="{width}" '
            f'height="{_HEIGHT}" rx="6" fill="{_fill(box)}" stroke="{_FAINT}"/>'
        )
        parts.append(_text(left + _PAD, row, label, _INK))
        if not row or note != notes[row - 1]:
            parts.append(_text(right, row, note, _FAINT))
    across, down = right + round(_LETTER * max(map(len, notes))) + _PAD, _ROW * len(labels)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{across}" height="{down}" '
        f'viewBox="0 0 {across} {down}" font-family="monospace" font-size="12">\n'
        f'<rect width="{across}" height="{down}" fill="white"/>\n' + "\n".join(parts) + "\n</svg>"
    )


def _shortened(value: object, length: int) -> str:
    text = "".join(c if c.isprintable() else " " for c in str(value))
    return text if len(text) <= length else text[: length - 1] + "…"


def _fill(box: Box) -> str:
    return "#d9f2e3" if box.line is None else "#ffe8cc" if box.folded else "#e6effa"


def _middle(row: int) -> int:
    return _ROW * row + _ROW // 2


def _reach(start: int, end: int) -> int:
    """How far an arc swings out. Longer ones swing further, so they can be told apart."""
    return round(14 + 12 * abs(end - start) ** 0.6)


def _text(x: int, row: int, text: str, color: str) -> str:
    place = f'x="{x}" y="{_middle(row) + 4}" fill="{color}" xml:space="preserve"'
    return f"<text {place}>{text.translate(_MARKUP)}</text>"


def _arrow(start: int, end: int, left: int, width: int) -> str:
    """Straight down to the next row, an arc on the left to a later one, on the right to loop."""
    if end == start + 1:
        x, y = left + width // 2, _middle(end) - _HEIGHT // 2
        return _stroke(f"M{x},{y - _ROW + _HEIGHT} V{y}", f"M{x},{y} l-4,-7 h8 z", _FAINT)
    side, x, color = (-1, left, _FAINT) if start < end else (1, left + width, _LOOP)
    y0, y1, out = _middle(start) + 6, _middle(end) - 5, x + side * 1.3 * _reach(start, end)
    path = f"M{x},{y0} C{out:.0f},{y0} {out:.0f},{y1} {x + 6 * side},{y1}"
    return _stroke(path, f"M{x},{y1} l{7 * side},-4 v8 z", color)


def _stroke(path: str, head: str, color: str) -> str:
    return f'<path d="{path}" fill="none" stroke="{color}"/><path d="{head}" fill="{color}"/>'
