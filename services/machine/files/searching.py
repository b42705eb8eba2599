"""Search, by ripgrep. It walks without the key's rules, so each file that it reports is checked afterwards."""

import os
import re
import shutil
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import cache
from itertools import islice

from bus_schema.files import FileText
from services.machine.files.access import locate_to_browse, missing, open_file
from services.machine.files.text import readable
from services.machine.paths import is_within, on_one_line
from services.machine.reach import Reach
from services.toolkit import Failed, Invalid
from services.toolkit.paging import fill_page

MAX_HITS = 5000
MAX_SEC = 40
MAX_GLOBS = 64
_COULD_NOT_READ = 2
_CLOCK_TICK_NS = 20_000_000
_ALWAYS = ("--no-config", "--no-messages", "--no-ignore-messages", "--color=never", "--null", "--path-separator=/")
_WALK = ("--hidden", "--no-require-git", "--no-ignore-global", "--glob=!.git")
_LINES = ("--with-filename", "--line-number", "--no-heading", "--crlf", "--max-columns=400", "--max-columns-preview")
_NAME = re.compile(rb"([^\0]*)\0()()")
_LINE = re.compile(rb"[^\0\n]*: (?:WARNING: stopped searching binary|binary file matches).*\n|([^\0]*)\0(\d+):(.*)\n")

Hit = tuple[str, int, bytes]


@cache
def ripgrep() -> str | None:
    return shutil.which("rg") or shutil.which("rg", path=os.path.dirname(sys.executable))


class BadPattern(Invalid):
    pass


class Search:
    """`run` blocks; `stop` ends it from another thread."""

    def __init__(self, reach: Reach, pattern: str | None, glob: str | None) -> None:
        self._reach, self._glob = reach, glob
        self._matching = [*_LINES, f"--regexp={pattern}"] if pattern else []
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = self._skipped = False
        self._settled: dict[str, bool] = {}
        self._began = time.time_ns() - _CLOCK_TICK_NS

    def stop(self) -> None:
        self._stopped = True
        if self._process:
            self._process.kill()

    def run(self, typed: str, offset: int) -> FileText:
        timer = threading.Timer(MAX_SEC, self.stop)
        timer.start()
        try:
            return self._page(typed, offset)
        except BadPattern as bad:  # Such as `print(`, which was surely meant as it stands.
            self._matching.append("--fixed-strings")
            with suppress(BadPattern):
                if (found := self._page(typed, offset)).text:
                    return FileText(found.text, f"Not a regex, so it was taken literally. {found.note}".strip())
            raise bad from None
        finally:
            timer.cancel()

    def _page(self, typed: str, offset: int) -> FileText:
        real = locate_to_browse(self._reach, typed)
        if not os.path.lexists(real):
            raise missing(self._reach, real, typed)
        if os.path.isdir(real):
            with closing(self._in_folder(real)) as found:
                hits = sorted(islice(found, MAX_HITS + 1))
        else:
            hits = self._in_file(real, typed)
        page, more = fill_page(map(self._line, islice(self._confirmed(hits), offset, None)))
        if self._stopped:
            note = f"Stopped after {MAX_SEC} s, so there may be more. Narrow the path or the glob."
        elif len(hits) > MAX_HITS:
            note = f"Over {MAX_HITS} matches; these are some of them. Narrow the pattern, the path or the glob."
        elif more:
            note = f"More: call again with offset {offset + len(page)}."
        else:
            note = "" if page else "No matches. Ignored, binary and refused files are not searched."
        if self._skipped:
            note = f"{note} Some files or folders could not be read, so there may be more.".lstrip()
        if not hits and self._glob and "," in self._glob and "{" not in self._glob:
            note += " Several globs go in braces: {*.py,*.ts}."
        return FileText("\n".join(page), note)

    def _line(self, hit: Hit) -> str:
        shown, text = on_one_line(self._reach.show(hit[0])), hit[2].decode(errors="surrogateescape")
        return f"{shown}:{hit[1]}:{readable(text).removesuffix(chr(13))}" if self._matching else shown

    def _in_folder(self, real: str) -> Generator[Hit, None, None]:
        reach = self._reach
        options, wanted = _narrowing(self._glob, real, reach.show(real))
        shut = [path[len(real) :].strip(os.sep) for path in reach.protected if is_within(path, real)]
        options += ["--glob=!/" + re.sub(r"([^\w/.-])", r"\\\1", path.replace(os.sep, "/")) for path in shut]
        last, path = b"", ""
        with closing(self._ripgrep([*_WALK, *options, *(self._matching or ["--files"]), "--", "."], real)) as found:
            for name, line, text in found:
                if name != last:
                    last, relative = name, os.fsdecode(name[2:])
                    path = os.path.join(real, relative.replace("/", os.sep))
                    path = path if wanted(relative) and not reach.refusal(path) else ""
                if path:
                    yield path, int(line or 0), text

    def _in_file(self, real: str, typed: str) -> list[Hit]:
        descriptor, _ = open_file(real, typed)
        try:
            if not self._matching:
                return [(real, 0, b"")]
            with closing(self._ripgrep([*self._matching, "--", "-"], None, descriptor)) as found:
                return [(real, int(line), text) for _, line, text in islice(found, MAX_HITS + 1)]
        finally:
            os.close(descriptor)

    def _confirmed(self, hits: list[Hit]) -> Iterator[Hit]:
        """A link swapped in during the walk could have led elsewhere, so what changed meanwhile is searched again."""
        again = ""
        for hit in hits:
            if self._is_settled(hit[0]):
                yield hit
            elif hit[0] != again:
                again = hit[0]
                with suppress(OSError, Invalid):
                    yield from self._in_file(again, again)

    def _is_settled(self, path: str) -> bool:
        if path in self._reach.fixed or path == os.path.dirname(path):
            return True
        if path not in self._settled:
            self._settled[path] = False
            with suppress(OSError):
                found = os.lstat(path)
                untouched = found.st_ctime_ns < self._began and not stat.S_ISLNK(found.st_mode)
                self._settled[path] = untouched and self._is_settled(os.path.dirname(path))
        return self._settled[path]

    def _ripgrep(
        self, options: list[str], folder: str | None, stdin: int = subprocess.DEVNULL
    ) -> Generator[tuple[bytes, bytes, bytes], None, None]:
        if not (program := ripgrep()):
            raise Failed("ripgrep (rg) is not installed on this machine. Ask the owner to install it.")
        record, rest, pipe = _LINE if self._matching else _NAME, b"", subprocess.PIPE
        with subprocess.Popen([program, *_ALWAYS, *options], 0, None, stdin, pipe, pipe, cwd=folder) as process:
            assert process.stdout and process.stderr
            self._process = process
            try:
                while not self._stopped and (block := process.stdout.read(1 << 16)):
                    rest, at = rest + block, 0
                    while found := record.match(rest, at):
                        at = found.end()
                        if found[1] is not None:
                            yield found[1], found[2], found[3]
                    rest = rest[at:]
                problem = b"" if self._stopped else process.stderr.read(2000)
                self._skipped |= not (self._stopped or problem) and process.wait() == _COULD_NOT_READ
            finally:
                process.kill()
        if problem and b"No files were searched" not in problem:
            said = " ".join(problem.decode(errors="replace").removeprefix("rg: ").split("\n\n")[0].split())
            raise BadPattern(f"The pattern or glob is not valid: {said}. A pattern is a Rust regex for one line.")


def _readings(glob: str, folders: tuple[str, ...]) -> list[str]:
    """A glob may begin with the searched folder, as results do."""
    for folder in folders:
        if glob.startswith(start := folder.replace(os.sep, "/") + "/"):
            return [glob, "/" + glob.removeprefix(start)]
    return [glob]


def _narrowing(glob: str | None, *folders: str) -> tuple[list[str], Callable[[str], bool]]:
    """Options and a test of relative paths. ripgrep's own --glob would bring ignored files back."""
    if not glob or glob.startswith("!"):
        return [f"--glob={glob}"] if glob else [], lambda path: True
    from pathspec import GitIgnoreSpec

    globs = [each for plain in _without_braces(glob.removeprefix("./")) for each in _readings(plain, folders)]
    # `[id]` is a folder's real name in many web projects.
    globs += [re.sub(r"[][]", r"\\\g<0>", each) for each in globs if "[" in each and "\\" not in each]
    names = [each.rpartition("/")[2] for each in globs]
    options = []
    if all(name and name != "**" and ":" not in name for name in names):
        options = [*(f"--type-add=wanted:{name}" for name in names), "--type=wanted"]
    try:
        return options, GitIgnoreSpec.from_lines(re.sub("^#", r"\\#", each) for each in globs).match_file
    except (ValueError, re.error):
        raise Invalid(f"{glob!r} is not a glob such as *.py or src/**/*.ts.") from None


def _without_braces(glob: str) -> list[str]:
    globs = [glob]
    while found := next(filter(None, (re.search(r"\{([^{}]*,[^{}]*)\}", each) for each in globs)), None):
        globs.remove(found.string)
        globs += [found.string[: found.start()] + each + found.string[found.end() :] for each in found[1].split(",")]
        if len(globs) > MAX_GLOBS:
            break
    if len(globs) > MAX_GLOBS or any(each.count("*") > 8 for each in globs):
        raise Invalid(f"A glob has at most {MAX_GLOBS} alternatives and 8 stars. Use a simpler one.")
    return globs
