"""Says what a root's checkpoint does not protect."""

from services.machine.fs.errors import size_text
from services.machine.fs.paths import on_one_line
from services.machine.undo.checkpoints.open_files import MAX_OPEN
from services.machine.undo.checkpoints.scope import Rank
from services.machine.undo.checkpoints.tree import Tree
from services.machine.undo.file_changes import MAX_ENTRIES
from services.machine.undo.held import HeldFiles

MAX_NAMED = 5


def why_too_large(tree: Tree) -> str:
    """Returns "" unless the project's own small files can't all be kept."""
    if Rank.PROJECT in tree.partial:
        limit = f"{MAX_ENTRIES:,} entries"
    elif not tree.room.holds_sources:
        limit = f"{size_text(tree.room.limit(Rank.PROJECT))} of small files"
    else:
        return ""
    return f"The root {tree.root} is too large to keep for undo (over {limit} that git would not ignore)"


def exposed_files(tree: Tree, held: HeldFiles) -> list[str]:
    """Returns the files that a write in place would destroy, the largest first."""
    exposed = [each for each in tree.too_large_to_copy() if not held.is_safe(each[1].state)]
    return list(dict.fromkeys(path for path, _ in sorted(exposed, key=lambda each: -each[1].state.size)))


def unlinked_files(tree: Tree) -> list[str]:
    """Returns the files that the store has in no way, the largest first."""
    unlinked = [path for path, entry in tree.uncopied.items() if not entry.state.held]
    return sorted(unlinked, key=lambda path: -tree.uncopied[path].state.size)


def warnings_for(tree: Tree, exposed: list[str]) -> list[str]:
    warnings = []
    if why := why_too_large(tree):
        warnings.append(f"{why}, so commands there ask. Add its large parts to .gitignore, or raise files.undo_max_mb.")
    if tree.partial - {Rank.PROJECT}:
        limit = f"{MAX_ENTRIES:,} entries"
        warnings.append(f"Undo keeps only {limit} of what git ignores in {tree.root}, and as many of .git.")
    unheld = set(unlinked_files(tree)[MAX_OPEN:])
    if linked := [path for path in exposed if path not in unheld]:
        what = "Undo can't take back a write into a file that is too large to copy, only its deletion or renaming"
        warnings.append(f"{what}: {_named(linked)}.")
    if bare := [path for path in exposed if path in unheld]:
        what = "Undo can take back only the renaming of a large file that can't be linked into Hawser's home"
        warnings.append(f"{what}: {_named(bare)}. Keep the home on the same disk, or raise files.undo_max_mb.")
    return warnings


def _named(paths: list[str]) -> str:
    more = f" and {len(paths) - MAX_NAMED:,} more" if len(paths) > MAX_NAMED else ""
    return ", ".join(map(on_one_line, paths[:MAX_NAMED])) + more
