"""Tables of results, and ratios between tools."""

import statistics

PEERS = ("autograd", "torch", "jax", "torch-compile")
COMPARISONS = (
    ("autodiff eager / torch eager", "seconds", "autodiff-eager", ("torch",)),
    ("autodiff jit / jax jit", "seconds", "autodiff-jit", ("jax",)),
    ("autodiff jit / fastest peer", "seconds", "autodiff-jit", PEERS),
    ("first call, autodiff jit / jax jit", "first_call_seconds", "autodiff-jit", ("jax",)),
)


def duration(seconds):
    unit, size = ("us", 1e-6) if seconds < 1e-3 else ("ms", 1e-3) if seconds < 1 else ("s", 1)
    return f"{seconds / size:.{2 if seconds < 10 * size else 1}f} {unit}"


def time_cell(result, row):
    forward = row.get("numpy")
    if forward is None or forward is result or forward.seconds is None:
        return duration(result.seconds)
    multiple = result.seconds / forward.seconds
    return f"{duration(result.seconds)} ({multiple:.{2 if multiple < 10 else 1}f}x)"


def first_call_cell(result, _row):
    return duration(result.first_call_seconds)


def memory_cell(result, _row):
    if result.first_call_bytes is None:
        return "-"
    return f"{result.first_call_bytes / 1e6:.0f} / {result.later_call_bytes / 1e6:.1f}"


def print_table(title, results, tools, cell):
    lines = [["workload", *tools]]
    for name, row in results.items():
        cells = [cell(row[t], row) if row[t].status == "ok" else row[t].status for t in tools]
        lines.append([name, *cells])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"\n{title}")
    for name, *cells in lines:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def compare(results, field, ours, peers):
    """Summarise ours / best of `peers`, with no overall figure if any workload lacks a ratio."""
    ratios, failed, unmatched = {}, [], []
    for name, row in results.items():
        rivals = [getattr(row[p], field) for p in peers if p in row and row[p].status == "ok"]
        if row[ours].status != "ok":
            failed.append(name)
        elif not rivals:
            unmatched.append(name)
        else:
            ratios[name] = getattr(row[ours], field) / min(rivals)
    complete = not failed and not unmatched
    return {
        "geomean": statistics.geometric_mean(ratios.values()) if complete else None,
        "worst": max(ratios.values()) if complete else None,
        "ratios": ratios,
        "failed": failed,
        "no_peer": unmatched,
    }


def describe(comparison):
    ratios, parts = comparison["ratios"], []
    if comparison["failed"]:
        parts.append(f"FAILED on {', '.join(comparison['failed'])}")
    if comparison["no_peer"]:
        parts.append(f"no peer time for {', '.join(comparison['no_peer'])}")
    if ratios:
        worst = max(ratios, key=ratios.get)
        scope = f"the other {len(ratios)} only: " if parts else ""
        mean = statistics.geometric_mean(ratios.values())
        parts.append(f"{scope}geomean {mean:.3f}, worst {ratios[worst]:.3f} ({worst})")
    return "; ".join(parts)


def print_report(results, tools, summary):
    title = "Value and gradient per call (x: multiple of numpy, which is the forward pass only)"
    print_table(title, results, tools, time_cell)
    print_table("First call, with recording and compiling", results, tools, first_call_cell)
    print_table("Peak extra memory in MB, first call / later call", results, tools, memory_cell)
    print()
    for name, row in results.items():
        for tool, result in row.items():
            if result.status != "ok":
                print(f"{name}, {tool}: {result.status}: {result.note}")
    for label, comparison in summary.items():
        print(f"{label}: {describe(comparison)}")
