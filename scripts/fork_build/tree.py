"""Assemble the complete package: upstream's files, our patches and our new files."""

import re
import shutil
from collections.abc import Collection
from importlib.metadata import Distribution
from pathlib import Path

from unidiff import PatchSet


class BuildError(Exception):
    """Our change does not fit the upstream release being built."""


def our_files(root: Path) -> list[Path]:
    """Return our new source files, relative to the repository."""
    return sorted(p.relative_to(root) for p in (root / "pytensor").rglob("*.py"))


def apply_patch(patch: Path, tree: Path, ours: Collection[Path] = ()) -> None:
    """Apply the hunks of a unified diff that fall inside the package, but not in ``ours``.

    A hunk is placed by its text, which must occur exactly once, and not by its line
    numbers, so that one patch serves two releases. A patch that is only a commit message
    ends in the line ``---``, which tells it from one that has lost its diff.
    """
    contents = patch.read_text(encoding="utf-8")
    files = PatchSet(contents)
    if not files and not contents.endswith("\n---\n"):
        raise BuildError(f"{patch.name} holds no diff, and does not end in a line ---")
    for file in files:
        if not file.path.startswith("pytensor/"):
            continue  # Upstream's tests and docs are not installed.
        if Path(file.path) in ours:
            continue  # The repository holds their last form.
        target = tree / file.path
        if not target.is_file():
            raise BuildError(f"{patch.name} no longer applies: {file.path} is missing")
        text = "\n" + target.read_text(encoding="utf-8")
        for hunk in file:
            old = "\n" + "".join(line.value for line in hunk.source_lines())
            new = "\n" + "".join(line.value for line in hunk.target_lines())
            if (matches := len(re.findall(f"(?={re.escape(old)})", text))) != 1:
                raise BuildError(
                    f"{patch.name} no longer applies to {file.path}: the hunk at line "
                    f"{hunk.source_start} matches {matches} places"
                )
            text = text.replace(old, new)
        target.write_text(text[1:], encoding="utf-8")


def assemble(root: Path, upstream: Distribution, tree: Path, *, link: bool) -> None:
    """Write the package to ``tree/pytensor``, with our files copied or linked in."""
    shutil.copytree(
        str(upstream.locate_file("pytensor")),
        tree / "pytensor",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    patches = root / "patches"
    backports = patches.glob(f"backport/{upstream.version}.patch")
    for patch in (*backports, *sorted(patches.glob("*.patch"))):
        apply_patch(patch, tree, our_files(root))

    for path in our_files(root):
        target = tree / path
        if target.exists():
            raise BuildError(f"{path} would replace a file of upstream's")
        target.parent.mkdir(parents=True, exist_ok=True)
        if link:
            target.symlink_to(root / path)
        else:
            shutil.copyfile(root / path, target)
