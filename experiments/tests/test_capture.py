import json
import os
import subprocess
import sys
from textwrap import dedent, indent

import nbformat
import pytest
from nbclient import NotebookClient

REPORT = """
def report(cls):
    from geolip_experiments.user_code.capture import NotCapturable, capture
    try:
        print(capture(cls), end="")
    except NotCapturable as error:
        print("refused:", error)
"""

RICH = '''
import functools, json, xml.dom.minidom
import os.path as osp
from abc import ABC
from collections import OrderedDict as Ordered, deque
from dataclasses import dataclass, field
from enum import Enum
from itertools import *
from pathlib import Path
from typing import NamedTuple
from sibling import double

size = 1
size += 2
DATA = {"set": {"a", "b", "c", "d"}, 1: (float("inf"),), None: [b"x", Path("p"), float("nan"), 1j]}
unused = shadowed = object()

class Colour(Enum):
    RED = 1

class Pair(NamedTuple):
    left: int = 1

@dataclass(frozen=True)
class Settings:
    colour: Colour = Colour.RED
    sizes: list = field(default_factory=lambda: [size])

class Quoted: ...

def register(cls):
    cls.label = zlabel()
    return cls

def zlabel():
    return "label" or Task

def twice(function):
    def wrapper(*args):
        return 2 * function(*args)
    return wrapper

@twice
def one():
    return 1

@functools.cache
def cached(n=size):
    return n

class Zbase(ABC):
    def child(self):
        return Task

if __name__ == "__main__":
    @register
    class Task(Zbase):
        """Kept."""
        size = size
        shadowed = 2
        both = shadowed * size

        class Inner:
            pair = Pair()

        @property
        def text(self) -> "Quoted":
            # So is this.
            return """a
    b"""

        def run(self):
            assert super().child() is Task and Settings().sizes == [3]
            assert xml.dom.minidom.parseString("<a/>") and osp.join("a") and not Ordered()
            return [self.both, self.label, self.text, one(), cached(), double(4), *chain([0])]

        def data(self):
            return sorted(DATA["set"]), DATA[1], DATA[None]

    Task().run()
    open("ran", "a").write("x")
'''


@pytest.fixture
def python(tmp_path):
    (tmp_path / "sibling.py").write_text("def double(x):\n    return 2 * x\n")

    def python(*arguments, seed=0, stdin=None):
        env = os.environ | {"PYTHONHASHSEED": str(seed), "IPYTHONDIR": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-B", *arguments],
            cwd=tmp_path,
            env=env,
            input=stdin,
            text=True,
            capture_output=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return python


@pytest.fixture
def script(python, tmp_path):
    """Run a script, and return what capturing its Task gives."""

    def script(text, seed=0):
        (tmp_path / "script.py").write_text(f"{dedent(text)}\n{REPORT}\nreport(Task)")
        return python("script.py", seed=seed)

    return script


@pytest.fixture
def evaluate(python, tmp_path):
    """Import a captured source in a new process, and print an expression."""

    def evaluate(source, expression):
        assert not source.startswith("refused"), source
        (tmp_path / "captured.py").write_text(source)
        return python("-c", f"from captured import Task; print({expression})").strip()

    return evaluate


@pytest.fixture
def cells(python):
    """Run cells in IPython, and return what capturing Task gives after each None."""
    driver = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
shell, reports = InteractiveShell.instance(), []
for cell in json.load(sys.stdin):
    with capture_output(display=False) as output:
        shell.run_cell(cell or "report(Task)", store_history=True)
    if cell is None:
        reports.append(output.stdout)
print(json.dumps(reports))
"""
    return lambda *cells: json.loads(python("-c", driver, stdin=json.dumps([REPORT, *cells])))


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_a_scripts_class_works_in_a_new_process_with_only_what_it_reaches(
    script, evaluate, tmp_path, header
):
    source = script(header + RICH)
    assert evaluate(source, "Task().run()") == str([6, "label", "a\n    b", 2, 3, 8, 0])
    data = "(['a', 'b', 'c', 'd'], (inf,), [b'x', PosixPath('p'), nan, 1j])"
    assert evaluate(source, "Task().data()") == data
    assert (tmp_path / "ran").read_text() == "x"
    for kept in (header, "Kept.", "# So is this.", "from sibling import double", "class Quoted"):
        assert kept in source
    for dropped in ("unused", "json", "deque"):
        assert dropped not in source


def test_the_text_ignores_the_hash_seed_and_unrelated_edits(script):
    edited = "import xml.sax\ndef other(): ...\n" + RICH.replace("unused", "renamed")
    assert script(RICH, seed=1) == script(edited, seed=2)


def test_pydantic_models_may_refer_to_later_ones(script, evaluate):
    source = script("""
        from __future__ import annotations
        from pydantic import BaseModel, Field
        class Task(BaseModel):
            inner: Inner | None = None
        class Inner(BaseModel):
            size: int = Field(3, gt=0)
    """)
    assert evaluate(source, "Task(inner={}).inner.size") == "3"


@pytest.mark.parametrize(
    "value", ["object()", "lambda: 1", "[object()]", "'x' * 200_000", "[]; thing.append(thing)"]
)
def test_other_globals_are_refused_by_name(script, value):
    message = script(f"thing = {value}\nclass Task:\n    def load(self): return thing")
    assert message.startswith("refused") and "'thing'" in message and "data=" in message


@pytest.mark.parametrize(
    "text",
    [
        "N = 1\nclass Task:\n    n = N\nN = 2",
        "N = 1\nclass Task:\n    def f(self, n=N): ...\nN = 2",
        "class Task:\n    n = 1\nTask.n = 2",
        "class Task:\n    def f(self): return 1\nTask.f = lambda self: 2",
        "from pydantic import BaseModel\nN = 1\nclass Task(BaseModel):\n    n: int = N\nN = 2",
        "class Task:\n    def f(self, a): return a + 1\n"
        "text = open(__file__).read()\nopen(__file__, 'w').write(text.replace('+', '-'))",
    ],
    ids=["attribute", "default", "assigned", "patched", "field", "file edited"],
)
def test_a_class_that_its_source_no_longer_gives_is_refused(script, text):
    assert script(text).startswith("refused: Task differs")


def test_the_branch_that_ran_is_the_one_captured(script, evaluate):
    first, second = (indent(f"class Task:\n  def f(self): return {n}\n", "  ") for n in (1, 2))
    assert evaluate(script(f"if True:\n{first}else:\n{second}"), "Task().f()") == "1"


def test_a_class_within_a_function_is_refused(script):
    assert "top level" in script("def f():\n    class Task: ...\n    return Task\nTask = f()")


def test_code_without_a_source_is_refused(python):
    text = f"{REPORT}\nclass Task:\n    def f(self): ...\n\nreport(Task)\n"
    for output in (python("-c", text), python(stdin=text), python("-i", stdin=text)):
        assert output.startswith("refused: the source of Task cannot be found")


def test_a_notebook_gives_the_live_definitions(cells, evaluate):
    base = "class Base:\n    n = {}"
    task = "%pwd\nclass Task(Base):\n    def f(self): return math.floor(self.n * {}), open.__name__"
    first, stale, second, failed, again, timed, magic = cells(
        *["import math\n!true", "not python !", base.format(1), task.format(10), None],
        *[base.format(2), None],
        *[task.format(20), None],
        *["1 / 0\n" + task.format(30), None],
        *[base.format(1), task.format(10), base.format(1), None],
        *["%%time\n" + task.format(40), None],
        *["class Task:\n    def f(self):\n        %pwd", None],
    )
    assert evaluate(first, "Task().f()") == "(10, 'open')"
    assert stale.startswith("refused: Task differs")
    assert evaluate(second, "Task().f()[0]") == evaluate(timed, "Task().f()[0]") == "40"
    assert (failed, again) == (second, first)
    assert magic.startswith("refused") and "get_ipython" in magic


def test_a_class_without_methods_is_not_taken_from_a_cell_that_failed(cells):
    (message,) = cells("class Task:\n    n = 1", "1 / 0\nclass Task:\n    n = 2", None)
    assert message.startswith("refused: Task differs")


def test_a_script_run_from_a_notebook_keeps_its_own_globals(cells, evaluate, tmp_path):
    (tmp_path / "mine.py").write_text("N = 1\nclass Task:\n    def f(self): return N\n")
    (source,) = cells("%run mine.py", "N = 2", None)
    assert evaluate(source, "Task().f()") == "1"


@pytest.mark.slow
def test_a_jupyter_kernel_gives_the_same_text_as_a_script(script, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    texts = [REPORT, RICH.replace("Kept", "Old"), RICH, "report(Task)"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(text) for text in texts])
    NotebookClient(notebook, timeout=120).execute(cwd=tmp_path)
    assert "".join(output.text for output in notebook.cells[-1].outputs) == script(RICH)
