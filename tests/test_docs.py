"""The manual says what the product does."""

import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby
from pathlib import Path
from threading import Thread

import nbformat
import pytest
from nbclient import NotebookClient
from typer.main import get_command

from geolip_data import DataError
from geolip_data.protein.encoder import Encoder
from geolip_experiments.config import load_config, preset_names
from geolip_lab.cli import app

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
NOTEBOOK = ROOT / "docs/notebook.ipynb"
PAGES = [
    README,
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("packages/*/README.md")),
]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.(?:py|yaml))\n")


def label(page):
    return str(page.relative_to(ROOT))


def text(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", text(page))


def blocks(page, *languages):
    return [body for language, body in FENCE.findall(text(page)) if language in languages]


def commands(page):
    """The arguments of each `geolip` command in the page's blocks, whether or not it can run."""
    lines = "".join(blocks(page, "sh", "text")).replace("\\\n", " ").splitlines()
    found = (re.match(r"(?:\$ )?(?:\w+=\S+ +)*geolip (.*?)(?: [>|&].*)?$", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


def save_files(page, folder, change=str):
    """Write each block that names its file in a first-line comment."""
    for block in blocks(page, "python", "yaml"):
        if named := FILE_NAME.match(block):
            (folder / named[1]).write_text(change(block), encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_reference_is_current():
    for page, content in runpy.run_path(str(ROOT / "docs/reference.py"))["pages"]().items():
        assert text(page) == content, "run `python docs/reference.py`"


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_no_block_escapes_the_tests_under_another_language(page):
    languages = {language for language, _ in FENCE.findall(text(page))}
    assert languages <= {"sh", "python", "yaml", "text"}


def test_the_notebook_is_stored_without_outputs():
    cells = nbformat.read(NOTEBOOK, 4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


def test_every_preset_and_page_is_listed():
    presets = text(ROOT / "docs/configuration.md")
    assert [name for name in preset_names() if f"| `{name}` |" not in presets] == []
    assert [page for page in ROOT.glob("docs/*.md") if f"({label(page)})" not in text(README)] == []


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.slow
def test_the_site_builds_and_its_search_finds_a_page(page, tmp_path):
    execute(sys.executable, "-m", "mkdocs", "build", "-f", ROOT / "mkdocs.yml", "-d", tmp_path)
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.get_by_role("textbox", name="Search").click()
        page.get_by_text("Type to start searching").wait_for()
        page.get_by_role("textbox", name="Search").press_sequentially("pentachoron")
        page.locator(".md-search-result a", has_text="Simplices and the CV").click()
        page.wait_for_url("**/architecture.html*")
        page.wait_for_function("[...document.images].every(image => image.naturalWidth)")
        server.shutdown()


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_nothing_of_ours_is_installed_by_name(page):
    assert not re.search(r"(install|uv add) +(-\S+ +)*[\"']?geolip[-_]", text(page))


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_commands_in_prose_exist(page):
    known = get_command(app).commands
    for name, rest in re.findall(r"`geolip\s+(\w+)([^`]*)`", prose(page)):
        options = {option for param in known[name].params for option in param.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= options | {"--help"}


@pytest.mark.parametrize(
    ("page", "arguments"),
    [
        pytest.param(page, arguments, id=f"{page.name}: {' '.join(arguments)}")
        for page in PAGES
        for arguments in commands(page)
    ],
)
def test_a_command_parses_and_its_config_builds(page, arguments, tmp_path, monkeypatch):
    name, *rest = arguments
    given = get_command(app).commands[name].make_context(name, rest).params
    if name not in ("train", "sweep"):
        return

    source, overrides = given["config"], list(given["overrides"] or ())
    if source and "=" in source:
        source, overrides = None, [source, *overrides]
    if source is None or source.startswith("models:/"):
        source = "quickstart"
    save_files(page, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    load_config(source, overrides)


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_yaml_examples_build(page, tmp_path, monkeypatch):
    save_files(page, tmp_path)
    monkeypatch.chdir(tmp_path)
    for example in blocks(page, "yaml"):
        (path := tmp_path / "example.yaml").write_text(example, encoding="utf-8")
        load_config(path)


def test_the_readme_shows_the_steps_of_the_demo():
    steps = re.findall(r"^\t\$\(BIN\)/geolip (.*)", text(ROOT / "Makefile"), re.MULTILINE)
    assert steps
    assert [step for step in steps if shlex.split(step) not in commands(README)] == []


@pytest.fixture
def checkout(new_home, tmp_path, monkeypatch):
    """A folder with the manual and an empty store, and the lab's commands on PATH."""
    shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("geolip-runs"))
    shutil.copytree(new_home(), tmp_path / "geolip-runs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("GEOLIP_HOME", raising=False)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")  # so that a script's own Ray starts one worker
    return tmp_path


def shrunk(block):
    """With a tiny model and few trials, and without the lines that set up or start these tests."""
    block = re.sub(r"^(make|source) .*\n", "", block, flags=re.MULTILINE)
    block = re.sub(r"(trials:? )\d\d+", r"\g<1>5", block.replace("quickstart", "smoke"))
    block = block.replace("sweep demo", "sweep demo --trials 2 sweep.confirm_top=0 options.rows=64")
    # An autotune spends its budget. test_autotuning.py runs it to the end, and with an encoder.
    return re.sub(r"(--budget \w+)(?! --dry-run)\b", r"\1 --dry-run data.encoder=null", block)


def execute(*command):
    """Run a process to its end, and stop any server that it leaves behind."""
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        assert process.wait(timeout=600) == 0, command[-1]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_shell(block, port):
    """Plain `geolip` commands run in this process, which saves starting torch and Ray for each."""
    lines = [shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines()]
    if re.search(r"[<>|&$]", block):
        if "curl" in block and not shutil.which("curl"):
            pytest.skip("there is no `curl` on PATH")
        execute("bash", "-euo", "pipefail", "-c", re.sub(r"\b500\d\b", str(port), block))
        return
    for program, *arguments in filter(None, lines):
        if program == "geolip":
            assert not app(arguments, standalone_mode=False)
        else:
            execute(program, *arguments)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh", "python")], ids=label)
def test_a_page_runs_from_top_to_bottom(page, checkout, ray_running, free_port, compile_latex):
    if page.name == "protein.md":
        try:
            Encoder(load_config("protein").data.encoder)
        except DataError as error:
            pytest.skip(f"the encoder cannot be loaded: {error}")

    save_files(page, checkout, shrunk)
    steps = [
        (language, shrunk(block))
        for language, block in FENCE.findall(text(page))
        if language in ("sh", "python") and not FILE_NAME.match(block)
    ]
    for language, group in groupby(steps, key=lambda step: step[0]):
        if language == "python":
            execute(sys.executable, "-c", "\n".join(block for _, block in group))
        else:
            for _, block in group:
                run_shell(block, free_port())
    if page.name == "research.md":
        rows = (checkout / "paper-damped/table.tex").read_text().splitlines()
        assert sum(" & 5 & " in row for row in rows) == 3
        compile_latex(checkout / "paper-damped")


@pytest.mark.slow
def test_the_notebook_runs_and_its_model_outlives_it(checkout, geolip):
    folder = checkout / "docs"
    (checkout / "geolip-runs").rename(folder / "geolip-runs")
    notebook = nbformat.read(NOTEBOOK, 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    assert "label" in geolip("predict", "models:/largest-digit@champion", "3172", cwd=folder).stdout
