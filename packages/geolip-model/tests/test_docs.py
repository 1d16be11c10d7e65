import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "../../docs/model.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    path = (PACKAGE / page).resolve()
    if not path.parent.is_dir():
        pytest.skip("the package is outside the repository")
    blocks = re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks), path.name, "exec"), {})
