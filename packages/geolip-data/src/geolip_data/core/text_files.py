"""Which text files under a path belong to which split."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from geolip_data.core.errors import DataError, listing
from geolip_data.core.layout import SPLITS, _place


def files_by_split(
    source: str | Path, *kinds: Collection[str]
) -> tuple[dict[str, list[Path]], list[str]]:
    """The files, and notes. A lone file is training data, unless named for another split."""
    path = Path(source).expanduser()
    if not path.exists():
        raise DataError(
            f"data.source should be the path of your data, and {source} does not exist."
        )
    root, files = path.parent, [path]
    if path.is_dir():
        inner = [folder for folder in path.iterdir() if folder.name.lower() in SPLITS]
        found = [*path.iterdir(), *(file for folder in inner for file in folder.glob("*"))]
        root = path
        for kind in kinds:
            if files := sorted(
                f for f in found if f.suffix.lower() in kind and f.name[0] not in ".~"
            ):
                break
    splits = defaultdict(list)
    for file in files:
        splits[_place(file, root)[0]].append(file)
    unnamed = splits.pop(None, [])
    if not splits and len(unnamed) != 1:
        names = listing(file.name for file in unnamed) or "none"
        raise DataError(
            f"data.source: {path} should hold one file, or files or folders named train, val and "
            f"test. It holds {names}."
        )
    if not splits:
        return {"train": unnamed}, []
    notes = [f"Skipped {file.name}, which is not named for a split." for file in unnamed]
    return {str(name): members for name, members in splits.items()}, notes
