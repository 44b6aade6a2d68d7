"""Checks that a git directory belongs to its checkout. Whoever can write in a checkout can point it at any other."""

import os
from pathlib import Path

from a2a_gateway.errors import GatewayError

_HISTORY = ("HEAD", "index", "packed-refs", "refs", "reftable", "objects")


def require_own(top: Path, git_dir: Path, common_dir: Path, worktree: str) -> None:
    """Refuse a git directory that leads to another repository.

    The paths must be resolved, and `worktree` is core.worktree.
    """
    is_inside = git_dir == top / ".git"
    is_submodule = bool(worktree) and (git_dir / worktree).resolve() == top
    if not (is_inside or is_submodule or _checkout_named_in(git_dir) == top):
        raise GatewayError(
            f"{top / '.git'} leads to {git_dir}, which does not point back to this checkout. If it is this "
            "checkout's own, run `git worktree repair` for a worktree that was moved, or else set core.worktree"
        )
    if common_dir != git_dir and git_dir.parent != common_dir / "worktrees":
        raise GatewayError(f"{git_dir / 'commondir'} leads to {common_dir}, which has no such worktree")
    named = [folder / name for folder in (git_dir, common_dir) for name in _HISTORY]
    for path in (*named, *(common_dir / "refs").rglob("*"), *(common_dir / "objects").glob("*")):
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(common_dir):
            raise GatewayError(f"{path} is a link out of the repository, and a capture follows none")
    if (alternates := common_dir / "objects/info/alternates").exists():
        raise GatewayError(
            f"{alternates} lets git read another repository, and a capture reads only the checkout's own. "
            "For a shared clone, run `git repack -a -d` and delete that file"
        )


def _checkout_named_in(git_dir: Path) -> Path | None:
    """Return the worktree that a git directory names.

    Its `.git` is not resolved, since a link to that file would then pass for it.
    """
    file = git_dir / "gitdir"
    return (git_dir / os.fsdecode(file.read_bytes().rstrip(b"\r\n"))).parent.resolve() if file.is_file() else None
