"""The part of the local version that rises with every commit."""

import re
import sys
from pathlib import Path

from fork_build.series import SeriesError, git


def revision(root: Path) -> str:
    """Return ``TIME.COUNT.gHASH`` for the commit that ``root`` holds, or ``0``.

    The time, in seconds, leads because a shallow clone or an archive cannot count
    commits. It is the latest in the history, in case a committer's clock was slow. The
    count orders commits of the same second, as a rebase makes them.
    """
    if (root / ".git").exists():
        try:
            times = git(root, "log", "--no-show-signature", "--format=%ct").split()
            commit = git(root, "rev-parse", "HEAD")
            return f"{max(map(int, times))}.{len(times)}.g{commit[:7]}"
        except (SeriesError, OSError) as error:
            print(f"The version will not name the commit: {error}", file=sys.stderr)
    # `git archive` fills this file in
    archived = (root / "scripts/fork_build/archived.txt").read_text("utf-8")
    match = re.match(r"(\d+) (\w{7})", archived)
    return f"{match[1]}.0.g{match[2]}" if match else "0"
