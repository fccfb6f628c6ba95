"""The directing process: tools take turns on a workload, and their answers are checked."""

import multiprocessing
import sys
import time
from dataclasses import dataclass

from harness.reference import Reference
from harness.trial import serve
from harness.workload import load, second_point

ROUNDS = 5


@dataclass
class Result:
    status: str = "ok"
    note: str = ""
    seconds: float | None = None
    slowest_round_seconds: float | None = None
    setup_seconds: float | None = None
    first_call_seconds: float | None = None
    first_call_bytes: int | None = None
    later_call_bytes: int | None = None


class Disqualified(Exception):
    """A tool gets no time for this workload. The arguments are a status and a note."""


class Contender:
    """The directing end of a Trial, which checks its answers and keeps its result."""

    def __init__(self, tool, references, timeout):
        self.tool, self.references, self.timeout = tool, references, timeout
        self.result = Result()
        self.rounds = []
        context = multiprocessing.get_context("spawn")
        self.connection, remote = context.Pipe()
        self.process = context.Process(target=serve, args=(remote,))
        self.process.start()
        remote.close()

    def request(self, method, *args):
        try:
            self.connection.send((method, args))
            if not self.connection.poll(self.timeout):
                self.process.kill()
                raise Disqualified("FAILED", f"no answer in {self.timeout:g} s")
            reply, error = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(5)
            raise Disqualified("FAILED", f"process died, status {self.process.exitcode}") from None
        if error and self.tool == "autograd":
            raise Disqualified("n/a", error)
        if error:
            print(reply, file=sys.stderr)
            raise Disqualified("FAILED", error)
        return reply

    def check(self):
        answers = self.request("answers")
        for label, reference, answer in zip("AB", self.references, answers, strict=True):
            if objection := reference.objection(*answer):
                raise Disqualified("WRONG", f"at point {label}, {objection}")

    def start(self, path, points):
        start = time.perf_counter()
        self.request("start", self.tool, path, points)
        self.result.setup_seconds = time.perf_counter() - start
        self.result.first_call_seconds, self.result.first_call_bytes = self.request("one_call")
        self.check()

    def run_round(self, seconds):
        if self.tool == "autograd" and self.rounds and self.rounds[0] > seconds:
            return  # One call outlasts a round; more rounds would dominate the run.
        self.rounds.append(self.request("fastest_batch", seconds))
        self.check()

    def finish(self):
        self.result.seconds, self.result.slowest_round_seconds = min(self.rounds), max(self.rounds)
        _, self.result.later_call_bytes = self.request("one_call")

    def attempt(self, step, *args):
        if self.result.status == "ok":
            try:
                step(self, *args)
            except Disqualified as reason:
                self.result = Result(*reason.args)

    def close(self):
        self.connection.close()
        self.process.kill()
        self.process.join()


def run_workload(path, tools, seconds, timeout):
    module = load(path)
    points = module.inputs(), second_point(module.inputs())
    references = [Reference(module.objective, point) for point in points]
    contenders = []
    try:
        for tool in tools:
            contenders.append(Contender(tool, references, timeout))
            contenders[-1].attempt(Contender.start, path, points)
        for _ in range(ROUNDS):
            for contender in contenders:
                contender.attempt(Contender.run_round, seconds / ROUNDS)
        for contender in contenders:
            contender.attempt(Contender.finish)
    finally:
        for contender in contenders:
            contender.close()
    return {contender.tool: contender.result for contender in contenders}
