"""The saved notebooks. notebooks/run.py is what runs them."""

import json
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
MACHINE_PATH = re.compile(r"(?<![\w./:<)\]])~?/[\w.-]+/[\w.-]|\b[A-Z]:\\\w|site-packages|file://")

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def strings(node):
    """All the text in a notebook, metadata included, apart from encoded pictures."""
    if isinstance(node, dict):
        node = [value for key, value in node.items() if key != "image/png"]
    if isinstance(node, list):
        return [text for child in node for text in strings(child)]
    return [node] if isinstance(node, str) else []


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("text", "is_path"),
    [
        ("/tmp/ipykernel_12/345.py:3: RuntimeWarning", True),
        ('File "/home/ada/model.py", line 2', True),
        ("File ~/project/model.py:2", True),
        (r"C:\Users\ada\model.py", True),
        ("../examples/data/lynx_hare.csv", False),
        ("https://pypi.org/project/tmm/", False),
    ],
)
def test_machine_paths_are_recognised(text, is_path):
    assert bool(MACHINE_PATH.search(text)) == is_path


@each_notebook
def test_holds_no_machine_path(path):
    assert [text for text in strings(read(path)) if MACHINE_PATH.search(text)] == []


@each_notebook
def test_is_saved_from_one_clean_run_with_a_plot(path):
    cells = [cell for cell in read(path)["cells"] if cell["cell_type"] == "code"]
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_the_readme_lists_every_notebook():
    listed = re.findall(r"\((\w+\.ipynb)\)", (FOLDER / "README.md").read_text(encoding="utf-8"))
    assert listed == [path.name for path in NOTEBOOKS]


@each_notebook
def test_links_lead_to_files(path):
    links = re.findall(r"\]\((?!https://)([\w./]+\.\w+)\)", "".join(strings(read(path))))
    assert [link for link in links if not (FOLDER / link).exists()] == []
