"""Dead code: steps whose results nothing reads."""

from autodiff.compiler.ir.steps import Memory, Step


def drop_dead(steps: list[Step]) -> list[Step]:
    read: set[Memory] = set()
    kept = []
    for step in reversed(steps):
        if step.essential or any(r.memory in read or not r.memory.temporary for r in step.writes):
            kept.append(step)
            read.update(ref.memory for ref in step.reads)
    return kept[::-1]
