"""Random programs that read outside state, and the changes made to it between calls.

A *kind* of state is nested in a few *holders*, and the function reaches the outermost from a
*root*. In the templates, `@` is the object, `#` is a number, and `$` makes a name unique.
`AT` is a real `@`.
"""

import random
from importlib.util import find_spec
from textwrap import dedent, indent
from typing import NamedTuple


class Kind(NamedTuple):
    """How to make some state, the ways to read a number or three from it, and to edit it."""

    make: str
    reads: tuple[str, ...]
    edits: tuple[str, ...] = ()
    setup: str = ""


class Holder(NamedTuple):
    """How to put `@` into an object, and get it out. It can be assigned to unless `fixed`."""

    make: str
    get: str
    fixed: bool = False


def kind(make, reads, edits="", setup=""):
    """Alternatives are separated by ` | `."""
    return Kind(make, tuple(reads.split(" | ")), tuple(filter(None, edits.split(" | "))), setup)


def with_methods(*methods):
    lines = ["def __init__(self, a): self.a = a", *methods]
    return "class C$:\n" + "".join(f"    {line}\n" for line in lines)


_CONVERTED = "np.asarray(@) | np.array(@) | np.sum(@) | np.exp(@) | np.ones(3) * @ | x * @"
_CONVERTED += " | np.add(x, @) | np.dot(@, x) | np.ones(3).dot(@) | np.median(@) | np.argmax(@)"
_SEQUENCE = "@[0] | sum(@) | max(@) | list(@)[0] | np.array(list(@)) | [a for a in @][0] | [*@][0]"
_MAPPING = "@['k'] | @.get('k') | sum(@.values()) | dict(@)['k'] | {**@}['k']"
_MAPPING += " | (lambda k: k)(**@) | [v for _, v in @.items()][0]"
_DRAWS = "@.normal() | @.normal(size=3) | scipy.stats.norm.rvs(random_state=@)"
_DRAWS += " | copy.deepcopy(@).normal() | copy.deepcopy([@])[0].normal()"

KINDS = {
    "float": kind("#", "@ | math.sin(@) | round(@) | np.full(3, @)"),
    "text": kind("'#'", "float(@)"),
    "fraction": kind("Fraction('#')", "float(@) | float(@ * 2) | @.numerator | (@ > 2) + 1"),
    "decimal": kind("Decimal('#')", "float(@) | float(@ + 1)"),
    "duration": kind("datetime.timedelta(#)", "@.days + @.seconds | @ / DAY"),
    "array": kind(
        "three(#)", f"@ | @.T | @.mean() | @.flat[0] | {_CONVERTED} | {_SEQUENCE}", "@[0] = #"
    ),
    "strided": kind("np.outer(three(#), [1, 2])[:, 0]", "@ | @.ravel() | @.sum()", "@[0] = #"),
    "masked": kind(
        "np.ma.array(three(#), mask=[0, 1, 0])",
        "@.filled(0) | @.filled() | @.mean() | @.count() | @.mask + 1 | np.ma.sum(@) | np.sum(@)"
        " | np.ma.getmaskarray(@) + 1 | (@ * 2).sum() | np.exp(@).sum() | (x * @).sum()"
        " | @.compressed().sum() | @.data",
        "@[0] = # | @[2] = np.ma.masked | @.mask[1] = False | @.fill_value = #",
    ),
    "matrix": kind("np.asmatrix(three(#))", "@.A1 | @[0, 0] | (@ * @.T).item()", "@[0, 0] = #"),
    "records": kind(
        "np.rec.fromarrays([three(#), [1, 2, 3]], names='a,b')",
        "@.a | @['a'] | @[0].a | @.a * @.b",
        "@.a[0] = # | @.b[1] += 1",
    ),
    "fields": kind("np.array([(#, 1)] * 3, 'f8,i4')", "@['f0'] | @[0][0]", "@['f0'][0] = #"),
    "subclass": kind(
        "tagged(#)", "np.asarray(@) * @.tag[0] | @.scaled()", "@[0] = # | @.tag[0] = #"
    ),
    "typed array": kind("array.array('d', three(#))", f"{_CONVERTED} | {_SEQUENCE}", "@[0] = #"),
    "ctypes": kind("(ctypes.c_double * 3)(#, 1, 2)", f"{_CONVERTED} | @[0] | sum(@)", "@[0] = #"),
    "compiled getter": kind("ctypes.c_double(#)", "@.value", "@.value = #"),
    "mmap": kind("mapped(#)", "np.frombuffer(@) | @[6]", "@[:] = three(#).tobytes()"),
    "__array__": kind(
        "C$(three(#))",
        _CONVERTED,
        "@.a[0] = # | @.a = three(#)",
        with_methods("def __array__(self, dtype=None, copy=None): return self.a * 2"),
    ),
    "__array__ of a global": kind(
        "C$(#)",
        _CONVERTED,
        "G$[0] = # | N$.b = # | @.a = #",
        "G$, N$ = three(1.0), SimpleNamespace(b=1.0)\n"
        + with_methods("def __array__(self, dtype=None, copy=None): return G$ * self.a * N$.b"),
    ),
    "__array_interface__": kind(
        "C$(three(#))",
        _CONVERTED,
        "@.a[0] = # | @.a = three(#)",
        with_methods("__array_interface__ = property(lambda self: self.a.__array_interface__)"),
    ),
    "sequence": kind(
        "C$(list(three(#)))",
        f"{_CONVERTED} | {_SEQUENCE}",
        "@.a[0] = #",
        with_methods("def __len__(self): return 3", "def __getitem__(self, i): return self.a[i]"),
    ),
    "__float__": kind(
        "C$(#)",
        "float(@) | math.sin(@) | np.float64(@) | np.array([@], float)",
        "@.a = # | G$[0] = #",
        "G$ = three(1.0)\n" + with_methods("def __float__(self): return self.a * G$.tolist()[0]"),
    ),
    "property of a getter": kind(
        "C$(three(#))",
        "@.b | @.c()",
        "@.a[0] = # | @.a = three(#)",
        with_methods(
            "b = property(operator.attrgetter('a'))",
            "c = functools.partialmethod(lambda self, k: self.a * k, 2.0)",
        ),
    ),
    "list": kind("[#, 1.0, 2.0]", f"{_CONVERTED} | {_SEQUENCE}", "@[0] = # | @.reverse()"),
    "deque": kind("deque([#, 1.0, 2.0])", f"{_CONVERTED} | {_SEQUENCE}", "@[0] = # | @.rotate()"),
    "UserList": kind("UserList([#, 1.0, 2.0])", f"{_CONVERTED} | {_SEQUENCE}", "@[0] = #"),
    "UserList of arrays": kind(
        "UserList([three(#), three(1.0)])",
        "@[0] | sum(@) | np.array(@)[0] | np.sum(@) | np.mean(@, axis=0) | np.exp(@)[0]"
        " | np.concatenate(@)[:3] | (np.ones(3) * @)[0] | (x * @)[0]",
        "@[0][0] = # | @[0] = three(#)",
    ),
    "set": kind("{#}", "max(@) | len(@) | np.fromiter(@, float).sum()", "@.add(#)"),
    "dict": kind("{'k': three(#)}", _MAPPING, "@['k'] = three(#) | @['k'][0] = #"),
    "UserDict": kind("UserDict(k=three(#))", _MAPPING, "@['k'] = three(#) | @['k'][0] = #"),
    "proxy": kind("MappingProxyType({'k': three(#)})", _MAPPING, "@['k'][0] = #"),
    "factory": kind(
        "N$",
        "defaultdict(make$)[0] | re.sub('a', text$, 'a').count('x') | next(iter(make$, None))",
        "@.a = #",
        "N$ = SimpleNamespace(a=1.0)\ndef make$(): return N$.a\n"
        "def text$(match): return 'x' * int(N$.a * 8)",
    ),
    "default_factory": kind(
        "D$",
        "@().a | @().b | @().c | E$().a",
        "G$[0] = # | N$.a = #",
        dedent("""
            G$, N$ = three(1.0), SimpleNamespace(a=1.0)
            @dataclasses.dataclass
            class D$:
                a: object = dataclasses.field(default_factory=lambda: G$ * N$.a)
                b: object = dataclasses.field(default_factory=G$.copy)
                c: object = dataclasses.field(default_factory=functools.partial(np.exp, G$))
            class E$(D$):
                def __init__(self): super().__init__()
        """).replace("@", "AT"),
    ),
    "enum": kind(
        "E$.A",
        "@.value[0] | E$['A'].value[0] | [m.value for m in E$][0][0]",
        "@.value[0] = #",
        "class E$(enum.Enum):\n    A = [1.0]",
    ),
    "class": kind(
        "C$",
        "@.b | @(0).b | getattr(@, 'b') | vars(@)['b'] | @.__dict__['b']",
        "@.b = #",
        with_methods("b = 1.0"),
    ),
    "singledispatch": kind(
        "functools.singledispatch(lambda a: #)",
        "@('a') | @.dispatch(str)('a')",
        "@.register(str, lambda a: #)",
    ),
    "singledispatchmethod": kind(
        "C$(#)",
        "@.b('a')",
        "@.a = # | vars(C$)['b'].register(str, lambda self, a: #)",
        with_methods("b = functools.singledispatchmethod(lambda self, a: self.a)"),
    ),
    "lru_cache": kind(
        "functools.lru_cache(lambda n: three(N$.a))",
        "@(1)",
        "N$.a = #; @.cache_clear() | @(1)[0] = #",
        "N$ = SimpleNamespace(a=1.0)",
    ),
    "context variable": kind("ContextVar('a', default=#)", "@.get()", "@.set(#) | @.set(three(#))"),
    "environment": kind(
        "'FUZZ$'",
        "float(os.environ[@]) | float(os.getenv(@)) | float(os.path.expandvars(DOLLAR + @))",
        "os.environ[@] = '#'",
        "os.environ['FUZZ$'] = '1'",
    ),
    "npy file": kind(
        "saved('$.npy', np.save, #)",
        "np.load(@) | np.fromfile(@, offset=128) | np.array(np.memmap(@, float, 'r', 128))",
        "np.save(@, three(#))",
    ),
    "text file": kind(
        "saved('$.txt', np.savetxt, #)",
        "np.loadtxt(@) | np.genfromtxt(@) | float(Path(@).read_text().split()[0])",
        "np.savetxt(@, three(#))",
    ),
    "open file": kind("io.BytesIO(three(#).tobytes())", "np.frombuffer(@.getvalue())"),
    "generator": kind("np.random.default_rng(int(# * 8))", _DRAWS, "@.normal()"),
    "legacy generator": kind(
        "np.random.RandomState(int(# * 8))", f"{_DRAWS} | @.get_state()[2] + 1", "@.seed(3)"
    ),
    "engine": kind("scipy.stats.qmc.Halton(3, seed=1)", "@.random(1)[0]", "@.reset()"),
    "counter": kind("itertools.count(#)", "next(@) | @.__next__()", "next(@)"),
    "distribution": kind(
        "frozen(#)",
        "@.mean() | @.pdf(1.0) | @.logpdf(x) | @.rvs()",
        "@.kwds['scale'] = # | @.args[0][0] = #",
    ),
    "sparse": kind(
        "scipy.sparse.csr_array(np.diag(three(#)))",
        "@ AT x | @ AT np.ones(3) | @.diagonal() | @.sum() | @[0, 0] | (2 * @).data | abs(@).data"
        " | @.toarray()[0] | (-@).data",
        "@.data[0] = # | @.data = three(#) | @.indices[:] = [1, 0, 2]",
    ),
    "interpolant": kind(
        "scipy.interpolate.make_interp_spline([0, 1, 3], three(#), 1)",
        "@(x) | @(0.5) | @.integrate(0, 1)",
        "@.c[0] = #",
    ),
    "polynomial": kind(
        "np.poly1d(three(#))", "@(x) | @(2.0) | np.polyval(@, 2.0) | (@ * 2)[2]", "@[2] = #"
    ),
    "variable": kind("ad.Variable(three(#))", "@.numpy()", "@.assign(three(#))"),
}
if find_spec("pandas"):
    KINDS["Series"] = kind(
        "pandas().Series(three(#))",
        "@.values | @.to_numpy() | np.asarray(@) | @.iloc[0] | @[0] | @.mean() | np.sum(@)"
        " | (@ * 2).values | np.exp(@).values | (x * @).sum() | sum(@) | np.dot(@, x)",
        "@.iloc[0] = # | operator.imul(@, #)",
    )
    KINDS["DataFrame"] = kind(
        "pandas().DataFrame({'a': three(#)})",
        "@.values[:, 0] | @['a'].values | @.a.to_numpy() | np.asarray(@)[:, 0] | @.iloc[0, 0]"
        " | @.to_numpy()[:, 0] | len(@.columns)",
        "@.iloc[0, 0] = # | @['a'] = three(#) | @['b'] = #",
    )

HOLDERS = [
    Holder("[0, @]", "@[1]"),
    Holder("(@,)", "@[0]", fixed=True),
    Holder("{'k': @}", "@['k']"),
    Holder("OrderedDict(k=@)", "@['k']"),
    Holder("UserDict(k=@)", "@['k']"),
    Holder("ChainMap({}, {'k': @})", "@['k']"),
    Holder("MappingProxyType({'k': @})", "@['k']", fixed=True),
    Holder("frozen_mapping({'k': @})", "@['k']", fixed=True),
    Holder("deque([@])", "@[0]"),
    Holder("boxed(@)", "@[0]"),
    Holder("SimpleNamespace(a=@)", "@.a"),
    Holder("SimpleNamespace(a=@)", "vars(@)['a']"),
    Holder("SimpleNamespace(a=@)", "copy.copy(@).a", fixed=True),
    Holder("SimpleNamespace(a=@)", "operator.attrgetter('a')(@)", fixed=True),
    Holder("Pair(@, 0)", "@.a", fixed=True),
    Holder("Record(@)", "@.a"),
    Holder("Record(@)", "dataclasses.replace(@).a", fixed=True),
    Holder("Slotted(@)", "@.a"),
    Holder("Slotted(@)", "@.through_property"),
    Holder("Forwarding(@)", "@.anything", fixed=True),
    Holder("assigned(threading.local(), @)", "@.a"),
    Holder("assigned(ModuleType('m'), @)", "@.a"),
    Holder("assigned(lambda: 0, @)", "@.a"),
    Holder("assigned(ValueError(), @)", "@.a"),
    Holder("type('K', (), {'a': staticmethod(@)})", "@.a", fixed=True),
    Holder("{Slotted(@): 0}", "next(iter(@)).a"),
    Holder("frozenset([Slotted(@)])", "next(iter(@)).a"),
    Holder("weakref.ref(kept(Slotted(@)))", "@().a"),
    Holder("weakref.proxy(kept(Slotted(@)))", "@.a"),
    Holder("weakref.WeakValueDictionary(k=kept(Slotted(@)))", "@['k'].a"),
    Holder("functools.partial(lambda a: a, @)", "@()", fixed=True),
    Holder("closure(@)", "@()", fixed=True),
    Holder("ContextVar('a', default=@)", "@.get()", fixed=True),
]

TERMS = ["np.sum(x * x * ({}))", "np.sum(x) * np.sum({})"]
STEPS = 2


def _filled(template, target="", number=0.0, name=""):
    text = template.replace("@", target).replace("#", repr(number)).replace("$", name)
    return text.replace("AT", "@")


def program(rng: random.Random, kinds=None) -> str:
    """Source that defines `f(x, given)`, `given()` and `change(step)`."""

    def number():
        return rng.randrange(4, 32) / 8

    setup, terms, arguments, changes = [], [], [], [[] for _ in range(STEPS)]
    for i, name in enumerate(kinds or rng.choices(list(KINDS), k=rng.choice([1, 1, 1, 2]))):
        state, unique = KINDS[name], f"_{i}"
        holders = rng.choices(HOLDERS, k=rng.choice([0, 0, 1, 1, 2, 3, 11]))

        def made(depth, state=state, holders=holders, unique=unique):
            """A new object for the place that is `depth` holders from the root."""
            text = _filled(state.make, number=number(), name=unique)
            for holder in reversed(holders[depth:]):
                text = holder.make.replace("@", text)
            return text

        def reached(root, depth, holders=holders):
            for holder in holders[:depth]:
                root = holder.get.replace("@", root)
            return root

        root = f"root{unique}"
        setup += [_filled(state.setup, name=unique), f"{root} = {made(0)}"]
        way = rng.choice(["global", "helper", "argument"])
        arguments.append(root if way == "argument" else "None")
        start = f"given[{i}]" if way == "argument" else root
        read = _filled(rng.choice(state.reads), reached(start, len(holders)), name=unique)
        if way == "helper":
            setup.append(f"def helper{unique}(x): return {read}")
            read = f"helper{unique}(x)"
        terms.append(rng.choice(TERMS).format(read))
        places = [0, *(d + 1 for d, holder in enumerate(holders) if not holder.fixed)]
        for lines in changes:
            if state.edits and rng.random() < 0.7:
                target = reached(root, len(holders))
                lines.append(_filled(rng.choice(state.edits), target, number(), unique))
            elif rng.random() < 0.8:
                depth = rng.choice(places)
                lines.append(f"{reached(root, depth)} = {made(depth)}")
    roots = ", ".join(f"root_{i}" for i in range(len(terms)))
    steps = "".join(
        f"    if step == {step}:\n" + indent("\n".join(lines or ["pass"]), " " * 8) + "\n"
        for step, lines in enumerate(changes)
    )
    return (
        "\n".join(filter(None, setup))
        + f"\ndef f(x, given):\n    return {' + '.join(terms)}\n"
        + f"def given():\n    return ({', '.join(arguments)},)\n"
        + f"def change(step):\n    global {roots}\n{steps}"
    )
