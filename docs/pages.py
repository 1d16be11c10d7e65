"""Gives MkDocs the pages where they lie in the repository, so that a link works in both places."""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
LINK = re.compile(r"\]\((?!\w+:)([^)#]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The theme's files, every page, and every file to which a page links."""
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("packages/*/README.md")]
    linked = [
        page.parent / link for page in pages for link in LINK.findall(page.read_text("utf-8"))
    ]
    names = {os.path.relpath(path, ROOT) for path in pages + linked if path.is_file()}
    ours = [File(name, str(ROOT), config.site_dir, False) for name in sorted(names)]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *ours])
