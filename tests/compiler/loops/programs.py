"""Loops as people write them. Each takes three parameters near one."""

import bisect
import itertools
import math
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats

DATA = np.cos(np.arange(12) * 2.1) + 0.2
GRID = np.linspace(0, 1, 21)
LAPLACIAN = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(21, 21)).tocsr()


def independent_branches(p):
    level = total = 0.0
    for rain in DATA:
        level += rain - 0.2 * p[0] * level
        if level > 0.6 * p[1]:
            total += level**2
        if level < 0.1:
            total -= p[2] * level
        elif rain > 0.5 and total > 0.3:
            level *= 0.9
    return total


def append_and_sum_a_generator(p):
    variances = [1.0]
    for r in DATA[:-1]:
        variances.append(0.1 * p[0] + 0.1 * p[1] * r * r + 0.7 * p[2] * variances[-1])
    return sum(math.log(v) + r * r / v for r, v in zip(DATA, variances))


def _newton(mean, eccentricity):
    angle, step = mean, 1.0
    while abs(step) > 1e-12:
        step = (angle - eccentricity * math.sin(angle) - mean) / (
            1 - eccentricity * math.cos(angle)
        )
        angle -= step
    return angle


def while_in_a_called_function(p):
    radii = np.empty(len(DATA))
    for i, mean in enumerate(DATA + 2):
        radii[i] = p[0] * math.cos(_newton(mean * p[2], 0.4 * p[1]))
    return radii.var()


def moving_slices(p):
    weights, cases = 0.1 * p[0] * np.exp(-p[1] * GRID), np.ones(21)
    for t in range(1, 20):
        cases[t] = p[2] + np.dot(cases[:t], weights[:t][::-1])
        cases[t : t + 2] *= 1.01
    return np.log(cases).sum()


def batches_with_a_short_last_one(p):
    total = 0
    for start in range(0, 21, 4):
        total += np.mean(np.sin(p[0] * GRID[start : start + 4] + p[1]) ** 2)
    return total * p[2]


def _covariance(p, n=9):
    return p[0] * np.exp(-p[1] * abs(GRID[:n, None] - GRID[:n])) + p[2] * np.eye(n)


def cholesky_and_substitution(p):
    a = _covariance(p)
    low, x = np.zeros_like(a), np.zeros(len(a))
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j] - low[i, :j] @ low[j, :j]
            low[i, j] = math.sqrt(rest) if i == j else rest / low[j, j]
    for i in reversed(range(len(a))):
        x[i] = (DATA[i] - np.sum(low[i + 1 :, i] * x[i + 1 :])) / low[i, i]
    return x @ x


def cholesky_on_lists(p):
    a = _covariance(p).tolist()
    low = [[0.0] * 9 for _ in range(9)]
    for i in range(9):
        for j in range(i + 1):
            rest = a[i][j] - sum(low[i][k] * low[j][k] for k in range(j))
            low[i][j] = rest**0.5 if i == j else rest / low[j][j]
    return np.sum(np.array(low) ** 3)


def levinson(p):
    r = _covariance(p)[0]
    a, error = np.array([]), r[0]
    for k in range(1, len(r)):
        reflection = -(r[k] + a @ r[1:k][::-1]) / error
        a = np.append(a + reflection * a[::-1], reflection)
        error *= 1 - reflection**2
    return error + a.sum()


def grid_until_it_converges(p):
    u, source = np.zeros((7, 7)), np.outer(DATA[:5] + p[0], DATA[5:10] * p[1])
    while True:
        new = u.copy()
        new[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] + source) / (
            5 + p[2]
        )
        change, u = np.max(np.abs(new - u)), new
        if change < 1e-11:
            break
    return np.sum(u * u)


def swapped_buffers(p):
    old, new = np.sin(3 * p[0] * GRID), np.zeros(21)
    first = old
    for _ in range(7):
        new[1:-1] = old[1:-1] + 0.2 * p[1] * (old[2:] - 2 * old[1:-1] + old[:-2])
        old, new = new, old
    new[3] = p[2]
    return np.sum(first * GRID) + old @ old


class Pendulum:
    damping = 0.1

    def __init__(self, p):
        self.p, self.state, self.t, self.history = p, np.array([1.0, 0.0]), 0.0, []

    @property
    def force(self):
        return self.p[0] * np.sin(self.state[0]) + self.damping * self.p[1] * self.state[1]

    def step(self):
        dt = 0.1 * self.p[2] / (1 + self.state[1] ** 2)
        self.state[1] -= dt * self.force
        self.state[0] += dt * self.state[1]
        self.t += dt
        self.history.append(self.state.copy())


def state_in_an_object(p):
    pendulum = Pendulum(p)
    for _ in range(70):
        pendulum.step()
    return np.sum(np.array(pendulum.history) ** 2) + np.stack(pendulum.history)[5, 1] + pendulum.t


class State(NamedTuple):
    position: np.ndarray
    time: float


@dataclass(frozen=True)
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)


def tuples_and_small_objects(p):
    state, totals = State(p[:2], 0), {"work": 0.0}
    for n in range(6):
        pull = Vector(*state.position) + Vector(p[2], 0.1 * n)
        state = State(state.position - 0.1 * np.array([pull.y, pull.x]), state.time + 0.1)
        totals["work"] += pull.x * state.time
    return totals["work"] + state.position[1]


def break_continue_and_else(p):
    total, last = 0, None
    for i, x in enumerate(DATA, start=1):
        if x < 0:
            continue
        for j in range(i):
            if p[0] * j * x > 3.3:
                break
            total += p[1] * x / (1 + j)
        else:
            total *= 0.9 * p[2]
        total += 0 if last is None else last * x
        last = x * p[0]
    return total


def early_return(p):
    level = 0.0
    for t in range(100):
        level += 0.13 * p[0] * math.exp(-0.01 * p[1] * t)
        if level > 2:
            return level * p[2] + 0.1 * t
    return 0.0


def comprehensions(p):
    squares = [(p[0] * x) ** 2 for x in GRID]
    chosen = [s * p[1] for s, x in zip(squares, GRID) if x > 0.33]
    pairs = [a * b for a, b in itertools.pairwise(chosen)]
    return max(math.sin(9 * x * p[2]) for x in pairs) + sum(chosen) + np.array(pairs).std()


def long_lists_of_floats(p):
    values = [p[0]]
    for n in range(200):
        values.append(0.9 * values[-1] + 0.1 * math.cos(p[1] * n / 50))
    values[70] = values[3] * p[2]
    return sum(values) + max(values) + np.array(values[::-2]) @ np.arange(101) + min(values[1:])


def scalar_that_becomes_an_array(p):
    total = 0
    for x, y in np.ndindex(3, 2):
        total = 0.9 * total + np.sin(p * (x + 2 * y))
    return total.sum()


def closure_with_state(p):
    count, energy = 0, 0.0

    def kick(v):
        nonlocal count, energy
        count, energy = count + 1, energy + v * v * rate
        return v * 0.9

    v = p[0]
    for n in range(8):
        rate = p[1] + n
        v = kick(v) + p[2]
    return energy / count


def kalman_filter(p):
    mean, spread, score = np.zeros(2), np.eye(2), 0.0
    move, look = np.array([[1, 0.1 * p[0]], [0, 1]]), np.array([[1.0, 0], [0.5, p[1]]])
    for z in DATA.reshape(6, 2):
        mean, spread = move @ mean, move @ spread @ move.T + 0.1 * p[2] * np.eye(2)
        total, gap = look @ spread @ look.T + np.diag([0.3, 0.2]), z - look.dot(mean)
        gain = spread @ look.T @ np.linalg.inv(total)
        score += gap @ np.linalg.solve(total, gap) + np.linalg.slogdet(total)[1]
        mean, spread = mean + gain @ gap, spread - gain @ look @ spread
    return score


def library_calls(p):
    u, total = np.sin(p[0] * GRID), 0.0
    for x in DATA[:5]:
        u = u + 0.1 * p[1] * (LAPLACIAN @ u)
        total += scipy.special.j0(u[3] + x) + scipy.stats.norm.logpdf(x, u[5], p[2])
        total += scipy.special.logsumexp(u) + np.interp(x * p[0], GRID, u) + np.sort(u * x)[4]
        total += np.einsum("i,i", u, GRID) + scipy.linalg.expm(np.outer(u[1:3], p[:2]))[0, 1]
    return total


def masks_and_indices(p):
    u, order = np.cos(5 * p[0] * GRID + 0.1), np.array([4, 0, 4, 7])
    for x in DATA[:6]:
        u[u > 0.8] = 0.7
        u[u < x] *= 0.9 * p[1]
        u[order] += p[2] * u[order + 1]
        u[np.argmax(u)] -= u[u > 0.1].mean()
    return u @ GRID


def complex_numbers(p):
    matrix, z = np.eye(2, dtype=complex), 1
    for x in DATA:
        phase = np.exp(1j * p[0] * x)
        matrix = matrix @ np.array([[phase, 0.1 * p[1]], [0.2j, phase.conjugate()]])
        z = z * complex(0.9, 0.1 * p[2]) + phase.real
    return abs(matrix[0, 1]) + z.imag


def large_products(p):
    h, w = np.ones((48, 48)), np.sin(np.outer(np.arange(48), np.arange(48)) * 0.1 * p[0]) / 48
    for x in DATA[:5]:
        h = np.tanh(h @ w * p[1] + x) + (w.T @ h[0])[:, None] * p[2]
    return h.mean()


def integer_arithmetic(p):
    n, total = 27, 0.0
    while n != 1 and total < 50 * p[0]:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        total += p[1] * (-1) ** n / n + DATA[int(abs(total) * p[2]) % 12] + 2
    return total


def delay_line_and_scatter(p):
    window, counts = [0.0] * 3, np.zeros(4)
    for i, x in enumerate(DATA):
        window.append(p[0] * x - 0.3 * p[1] * window.pop(0))
        np.add.at(counts, [i % 4, 1, 1], sum((p[2] * counts[:2]).tolist()) * 0.1 + window[-1])
    return counts @ counts + window[0]


def short_list_of_objects(p):
    level = 0.0
    for kind, amount in [("add", 1.0), ("scale", 0.5), ("add", 2.0), ("add", 0.1), ("scale", 3.0)]:
        level = level + amount * p[0] if kind == "add" else level * amount * p[1]
        if level > 2.5:
            level -= p[2]
    return level


def wide_stencil(p):
    u = np.sin(np.linspace(0, 9, 43) * p[0])
    for _ in range(5):
        u[4:-4] += 0.1 * p[1] * (u[8:] + u[5:-3] - 3 * u[4:-4] + u[1:-7]) * u[3:-5]
        u[12:] -= 0.1 * p[2] * (u[:-12] + u[9:-3] + u[1:-11])
    return u @ np.cos(np.arange(43))


def writes_the_array_that_it_iterates_over(p):
    u, last = np.cos(p[0] * DATA), p
    for i, x in enumerate(u):
        u[(i + 1) % 12] += 0.3 * x * p[1]
        last = u
    return last @ DATA + u[0] * p[2]


def numbers_keep_their_types(p):
    first, last, total = math.inf, math.inf, 0
    for i, x in enumerate(DATA):
        if x * p[0] < -0.1:
            first, last = min(first, i), i
        is_high, is_low = (True if x > 0 else x < -0.5), (True if x > -1 else x < -0.5)
        total += (is_high + is_low) * p[1]
    return total + DATA[first] * p[2] + DATA[last]


def histories_of_records(p):
    y, steps, log = p, [(0, p.copy())], []
    for k in range(70):
        y = 0.9 * y + np.sin(k * p)
        steps.append((k, y.copy()))
        log.append({"k": k, "size": y @ y})
    late = sum(DATA[row["k"] % 12] * row["size"] for row in log)
    return late + DATA[steps[5][0]] * np.array([y for _, y in steps]).sum()


def histories_of_rows(p):
    x, v, pairs, rows, arrays = 1.0, 0.0, [], [[0.0, 0.0]], []
    for _ in range(70):
        x, v = x + 0.1 * v, v - 0.1 * (p[0] * x + p[1] * v)
        pairs.append((x, v))
        row = [x * p[2], v]
        rows.append(row)
        state = np.array(row)
        arrays.append(state)
    rows[3][0], arrays[4][1] = p[0], p[1]
    joined = np.vstack(arrays)[:, 1] @ np.concatenate(arrays)[:70]
    return np.array(pairs)[:, 0] @ np.array(rows)[1:, 0] + joined


OBSERVATIONS = [(i % 3, math.cos(i)) for i in range(70)]
POINTS = [Vector(math.sin(i), 0.1 * i) for i in range(70)]


def tables(p):
    total = 0
    for (which, y), point in zip(OBSERVATIONS, POINTS):
        total += (y - p[which] * point.x) ** 2 * point.y
    return total


def objects_for_the_next_iteration(p):
    place, people = Vector(1.0, 0.0), {"S": 0.9, "I": 0.1}
    for x in DATA:
        place = replace(place + Vector(x, p[0]), x=p[1] * place.y)
        people = {name: n + 0.1 * p[2] * people["S"] * x for name, n in people.items()}
        for name, n in people.items():
            people["I"] += 0.1 * n * len(name)
    return place.x + people["I"]


def windows(p):
    recent, line, taps, level = deque(maxlen=3), deque([0.0] * 4), [0.0] * 3, 0.0
    for x in DATA:
        recent.append(x * p[0] + 0.1 * level)
        line.appendleft(sum(recent) / len(recent))
        taps[1:] = taps[:-1]
        taps.insert(1, line.pop())
        del taps[0]
        level = np.dot(taps, p)
    return level + recent[0] + line[1]


DOSES, CODES = {3: 1.0, 10: 2.0}, {"A": 0, "C": 1, "G": 2}


def look_ups(p):
    level = 0.0
    for t, letter in zip(itertools.count(), "ACGGCAACGCAG"):
        level = 0.9 * level * p[CODES[letter]] + DOSES.get(t, 0.0) + (t in {4, 9})
        match t % 3:
            case 0 | 1 if level > 2.2:
                level -= min(DATA[:3], key=lambda x: abs(x - 0.1 * level))
            case _:
                level += bisect.bisect([0.5, 1.7], level) + sum(map(math.sin, p))
    return level


def until_all_is_close(p):
    u = p
    for _ in itertools.count():
        grid = np.outer(np.cos(u * p), DATA[:3])
        u, old = 0.2 * (grid - np.sum(grid, 1, keepdims=1))[0], u
        if np.allclose(u, old, rtol=0, atol=1e-12):
            break
    return u.sum()


def lists_that_begin_with_none(p):
    short, long = [None] * 12, [None] * 70
    short[0] = long[0] = p[0]
    for i in range(1, 69):
        long[i] = math.sin(long[i - 1] + p[1])
        short[i % 12] = long[i] * p[2]
    return sum(short) + sum(long[:-1]) * (long[-1] is None)


def small_factorisations(p):
    total = 0.0
    for x in DATA[:5]:
        a = _covariance(p + 0.1 * x, 5) + np.triu(np.ones(5), 1)
        low = np.linalg.cholesky(a)
        total += scipy.linalg.cho_solve((low, True), DATA[:5]) @ np.diag(low)
    return total


PROGRAMS = [
    lists_that_begin_with_none,
    small_factorisations,
    numbers_keep_their_types,
    histories_of_records,
    histories_of_rows,
    tables,
    objects_for_the_next_iteration,
    windows,
    look_ups,
    until_all_is_close,
    writes_the_array_that_it_iterates_over,
    wide_stencil,
    delay_line_and_scatter,
    short_list_of_objects,
    independent_branches,
    append_and_sum_a_generator,
    while_in_a_called_function,
    moving_slices,
    batches_with_a_short_last_one,
    cholesky_and_substitution,
    cholesky_on_lists,
    levinson,
    grid_until_it_converges,
    swapped_buffers,
    state_in_an_object,
    tuples_and_small_objects,
    break_continue_and_else,
    early_return,
    comprehensions,
    long_lists_of_floats,
    scalar_that_becomes_an_array,
    closure_with_state,
    kalman_filter,
    library_calls,
    masks_and_indices,
    complex_numbers,
    large_products,
    integer_arithmetic,
]
