"""The manual says what the product does."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from geolip_experiments.config import load_config, preset_names
from geolip_lab.cli import app

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("packages/*/README.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def label(page):
    return str(page.relative_to(ROOT))


def text(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", text(page))


def blocks(page, *languages):
    return [body for language, body in FENCE.findall(text(page)) if language in languages]


def commands(page):
    """The arguments of each `geolip` command in the page's shell blocks."""
    lines = "".join(blocks(page, "sh", "bash", "console")).replace("\\\n", " ").splitlines()
    found = (re.match(r"(?:\$ )?(?:\w+=\S+ +)*geolip (.*?)(?: [>|&].*)?$", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/reference.py"))
    page = text(script["PAGE"])
    assert page == script["rewrite"](page), "run `python docs/reference.py`"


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

    source, overrides = given["config"] or "RUN", list(given["overrides"] or ())
    if "=" in source:  # after --resume
        source, overrides = "RUN", [source, *overrides]
    if source == "RUN" or source.startswith("models:/"):
        source = "quickstart"
    elif source.endswith(".yaml"):  # the block that names the file in a comment, or else the first
        examples = blocks(page, "yaml")
        named = [example for example in examples if example.startswith(f"# {source}")]
        (tmp_path / source).write_text((named or examples)[0], encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    load_config(source, overrides)


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_yaml_examples_build(page, tmp_path):
    for example in blocks(page, "yaml"):
        (path := tmp_path / "example.yaml").write_text(example, encoding="utf-8")
        load_config(path)


def test_the_readme_shows_the_steps_of_the_demo():
    steps = re.findall(r"^\t\$\(BIN\)/geolip (.*)", text(ROOT / "Makefile"), re.MULTILINE)
    assert steps
    assert [step for step in steps if shlex.split(step) not in commands(README)] == []


@pytest.mark.slow
def test_the_readme_and_then_the_python_examples_run(geolip, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs/images", tmp_path / "docs/images")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GEOLIP_HOME", raising=False)
    for arguments in commands(README):
        # `ui` never returns, and a user's own data is not here. Other tests run both.
        if arguments[0] not in ("ui", "autotune") and "data.source=" not in arguments[-1]:
            assert geolip(*(word.replace("quickstart", "smoke") for word in arguments)).stdout

    for example in blocks(ROOT / "docs/registry.md", "python"):
        done = subprocess.run(
            [sys.executable, "-c", example.replace("quickstart", "smoke")],
            env=os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        assert "probability" in done.stdout
