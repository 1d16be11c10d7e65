"""Every way of installing gives a working product.

Dependencies are pinned to uv.lock, so uv links them from the cache that built `.venv`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv") or shutil.which("uv", path=ROOT / ".uv/bin")
MEMBERS = sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))


def manifest(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


def requirements(folder):
    return {
        each.name: each for each in map(Requirement, manifest(folder)["project"]["dependencies"])
    }


@pytest.mark.parametrize("member", MEMBERS)
def test_the_root_needs_all_that_a_member_needs(member):
    root = requirements(ROOT)
    assert member not in root, "pip would fetch that name from PyPI"
    for name, needed in requirements(ROOT / "packages" / member).items():
        assert name in root
        assert set(needed.specifier) <= set(root[name].specifier), name
        assert needed.extras <= root[name].extras, name


def test_the_lock_names_only_public_pypi():
    urls = re.findall(r'\w+://[^"\s]+', (ROOT / "uv.lock").read_text(encoding="utf-8"))
    assert {urlsplit(url).netloc for url in urls} == {"pypi.org", "files.pythonhosted.org"}


def run(*command, cwd, **variables):
    # Bytecode is written, or each process would compile torch anew.
    dropped = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV", "GEOLIP_HOME")
    environment = {key: value for key, value in os.environ.items() if key not in dropped}
    done = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Environment:
    """A virtual environment outside the checkout."""

    def __init__(self, folder, constraints):
        self.folder, self.constraints = folder, constraints
        self.prefix = folder / "venv"
        run(UV, "venv", "--python", sys.executable, self.prefix, cwd=folder)

    def install(self, *what):
        """Leave these and their dependencies installed, and nothing else."""
        options = ["--exact", "--python", self.prefix, "--constraints", self.constraints]
        run(UV, "pip", "install", *options, *what, cwd=self.folder)
        self._borrow_bytecode()

    def _borrow_bytecode(self):
        """Compiling torch and the rest is slow. Python checks each file against its source."""
        ours = Path(sysconfig.get_path("purelib"))
        [theirs] = self.prefix.glob("lib/*/site-packages")
        for folder in ours.glob("*/**/__pycache__"):
            target = theirs / folder.relative_to(ours)
            if (target.parent / "__init__.py").exists() and not target.exists():
                with suppress(OSError):  # as on another file system
                    shutil.copytree(folder, target, copy_function=os.link)

    def run(self, program, *arguments, cwd=None):
        return run(self.prefix / "bin" / program, *arguments, cwd=cwd or self.folder)

    def packages(self):
        """The names that can be imported."""
        code = "import pkgutil; print(*(module.name for module in pkgutil.iter_modules()))"
        return set(self.run("python", "-c", code).split())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the working tree, so that uncommitted changes are tested too."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("source")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Snapshot"]):
        run("git", *command, cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    return folder


@pytest.fixture(scope="module")
def environment(source, tmp_path_factory):
    """The tests share one. Each installs what it needs, which removes the rest."""
    if UV is None:
        pytest.skip("uv is not installed; `make install` fetches it")
    folder = tmp_path_factory.mktemp("installed")
    pins = run(UV, "export", "--frozen", "--no-hashes", "--no-emit-workspace", cwd=source)
    (folder / "constraints.txt").write_text(pins, encoding="utf-8")
    yield Environment(folder, folder / "constraints.txt")
    shutil.rmtree(folder)


def build(project, folder):
    """The wheel is built from the source distribution, which tests both."""
    run(UV, "build", "--python", sys.executable, "--out-dir", folder / "dist", cwd=project)
    [wheel] = folder.glob("dist/*.whl")
    return wheel


def check_sweeps(environment, folder):
    """Returns where the installed copy came from."""
    bundled = manifest(ROOT)["tool"]["importlinter"]["root_packages"]
    code = f"import importlib.util as u; [print(u.find_spec(name).origin) for name in {bundled}]"
    for origin in environment.run("python", "-c", code, cwd=folder).splitlines():
        assert Path(origin).is_relative_to(environment.prefix)

    command = "geolip", "sweep", "smoke", "sweep.parallel=1", "--json"
    sweep = json.loads(environment.run(*command, cwd=folder))
    assert len(sweep["trials"]) == 4
    assert {trial["state"] for trial in sweep["trials"]} <= {"COMPLETE", "PRUNED"}
    assert sweep["best"]["value"] > 0
    assert (folder / "geolip-runs/mlflow.db").is_file()
    [record] = environment.prefix.glob("lib/*/site-packages/geolip_lab-*/direct_url.json")
    return json.loads(record.read_bytes())


@pytest.mark.slow
def test_a_built_wheel_sweeps(source, environment, tmp_path):
    wheel = build(source, tmp_path)
    environment.install(wheel)
    assert check_sweeps(environment, tmp_path)["url"] == wheel.as_uri()


@pytest.mark.slow
def test_pip_installs_a_git_url_that_sweeps(source, environment, tmp_path):
    environment.install("pip", "--requirements", source / "pyproject.toml")
    assert "geolip_lab" not in environment.packages()
    # A machine's own pip constraints could have it fetch another torch.
    environment.run("pip", "install", "--no-deps", f"git+{source.as_uri()}")
    environment.run("pip", "check")
    assert check_sweeps(environment, tmp_path)["vcs_info"]["vcs"] == "git"


@pytest.mark.slow
@pytest.mark.parametrize("member", MEMBERS)
def test_a_member_alone_runs_the_example_in_its_readme(member, source, environment, tmp_path):
    project = source / "packages" / member
    environment.install(build(project, tmp_path))
    packages = environment.packages()
    assert {name for name in packages if name.startswith("geolip")} == {member.replace("-", "_")}
    assert not packages & {"ray", "mlflow", "optuna", "pydantic"}

    readme = (project / "README.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    if member == "geolip-model":
        example += "model.save('m.safetensors'); type(model).load('m.safetensors')"
    environment.run("python", "-c", example, cwd=tmp_path)
