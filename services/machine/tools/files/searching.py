"""Searches with ripgrep. It walks without the key's rules, so each file that it reports is checked afterwards."""

import os
import re
import shutil
import stat
import sysconfig
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from itertools import groupby, islice
from operator import itemgetter
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from bus_schema.files import FileText
from services.lib.tools import Invalid
from services.lib.tools.paging import fill_page
from services.machine.fs.access import locate_to_browse, named_path, open_file
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import is_within, on_one_line
from services.machine.fs.reading import MAX_WHOLE
from services.machine.fs.secrets.names import LIKELY_FILES, SENSITIVE_FILES
from services.machine.fs.text import CONTINUING, Encoding, is_legacy, readable
from services.machine.tools.files.globs import glob_filter

MAX_HITS = 5000
MAX_SEC = 40
SHOWN_BYTES = 400
_FETCHED_BYTES = 16_384
_COULD_NOT_READ = 2
_CLOCK_TICK_NS = 20_000_000
_ALWAYS = ("--no-config", "--no-messages", "--no-ignore-messages", "--color=never", "--null", "--path-separator=/")
_WALK = ("--hidden", "--no-require-git", "--no-ignore-global", "--glob=!.git")
# A match at a file's very end comes with no column, so after a colon a line's own `12:` would be taken for one.
_FIELDS = ("--with-filename", "--column", "--no-heading", r"--field-match-separator=\x00")
_LINES = (*_FIELDS, "--crlf", f"--max-columns={_FETCHED_BYTES}", "--max-columns-preview")
_SECRET_NAMES = (
    *(f"--type-add=secret:{glob.rstrip('*')}*" for glob in (*SENSITIVE_FILES, *LIKELY_FILES)),
    "--type=secret",
)
_NAME = re.compile(rb"([^\0]*)\0()()()")
_LINE = re.compile(
    rb"[^\0\n]*: (?:WARNING: stopped searching binary|binary file matches).*\n|([^\0]*)\0(\d+)\0(?:(\d+)\0)?(.*)\n"
)


type _Match = tuple[bytes, int, str]  # These are a file's name, a line's number and its text.


class Hit(NamedTuple):
    path: str
    line: int = 0
    text: str = ""


def may_match_accents(pattern: str) -> bool:
    return not pattern.isascii() or bool(re.search(r"(?<!\\)(?:\\\\)*(?:\.|\[\^|\\[wSDpPxuU])", pattern))


def excerpt(line: bytes, at: int) -> str:
    """Returns the part of a matching line around byte `at`."""
    if at >= _FETCHED_BYTES:
        return f"[a long line: read_file shows the match at column {at}]"
    line = line.removesuffix(b"\r")
    is_long = len(line) > SHOWN_BYTES
    cut = at - SHOWN_BYTES // 4 if is_long and at > SHOWN_BYTES // 2 else 0
    start = _next_letter(line, cut) if cut else 0
    end = _next_letter(line, cut + SHOWN_BYTES)
    text = readable(line[start:end].decode(errors="surrogateescape"))
    return f"{'…' if start else ''}{text}{'…' if end < len(line) else ''}"


def _next_letter(line: bytes, at: int) -> int:
    ahead = line[at : at + 3]
    return at + len(ahead) - len(ahead.lstrip(CONTINUING))


@cache
def ripgrep() -> str:
    """Returns the distribution's, or else the wheel's, or "". `PATH` is not asked, since it may lead into a root."""
    return shutil.which("rg", path=os.pathsep.join(["/usr/bin", sysconfig.get_path("scripts")])) or ""


class BadPattern(Invalid):
    pass


class Search:
    """`run` blocks; `stop` ends it from another thread."""

    def __init__(self, path_rules: PathRules, pattern: str | None, glob: str | None) -> None:
        self._path_rules = path_rules
        self._glob = glob
        self._matching = [*_LINES, f"--regexp={pattern}"] if pattern else []
        self._accents = may_match_accents(pattern or "")
        self._process: Popen[bytes] | None = None
        self._stopped = self._skipped = False
        self._unchanged: dict[str, bool] = {}
        self._named = ""  # the path as it was asked for, which may be a link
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
        except BadPattern as bad:  # A pattern such as `print(` was surely meant as it stands.
            self._matching.append("--fixed-strings")
            with suppress(BadPattern):
                found = self._page(typed, offset)
                if found.text:
                    return FileText(found.text, f"Not a regex, so it was taken literally. {found.note}".strip())
            raise bad from None
        finally:
            timer.cancel()

    def _page(self, typed: str, offset: int) -> FileText:
        real = locate_to_browse(self._path_rules, typed)
        self._named = named_path(self._path_rules, typed)
        find = partial(self._in_folder, real) if os.path.isdir(real) else partial(self._in_file, real, typed)
        hits = self._hits(find)
        page, more = fill_page(map(self._line, islice(self._confirmed(hits), offset, None)))
        if self._stopped:
            note = f"Stopped after {MAX_SEC} s, so there may be more. Narrow the path or the glob."
        elif len(hits) > MAX_HITS:
            note = f"Over {MAX_HITS} matches; these are some of them. Narrow the pattern, the path or the glob."
        elif more:
            note = f"More: call again with offset {offset + len(page)}."
        else:
            note = "" if page else "No matches. Ignored, binary, UTF-32 and refused files are not searched."
        if self._skipped:
            note = f"{note} Some files or folders could not be read, so there may be more.".lstrip()
        if not hits and self._glob and "," in self._glob and "{" not in self._glob:
            note += " Several globs go in braces: {*.py,*.ts}."
        return FileText("\n".join(page), note)

    def _line(self, hit: Hit) -> str:
        shown = on_one_line(self._path_rules.show(hit.path))
        return f"{shown}:{hit.line}:{hit.text}" if self._matching else shown

    def _hits(self, find: Callable[..., Generator[Hit]]) -> list[Hit]:
        """ripgrep reads all files of a run in one encoding, so accents in files that are not UTF-8 take a second."""
        with closing(find()) as found:
            hits = list(islice(found, MAX_HITS + 1))
        if self._accents and len(hits) <= MAX_HITS:
            known = {hit[:2] for hit in hits}
            is_meant = cache(lambda path: not self._path_rules.mask_at(path) and _is_legacy_file(path))
            with closing(find("--encoding=windows-1252")) as found:
                more = (hit for hit in found if hit[:2] not in known and is_meant(hit.path))
                hits += islice(more, MAX_HITS + 1 - len(hits))
        return sorted(hits)

    def _in_folder(self, real: str, *extra: str) -> Generator[Hit]:
        options, wanted = glob_filter(self._glob, real, self._path_rules.show(real))
        protected = [path[len(real) :].strip(os.sep) for path in self._path_rules.protected if is_within(path, real)]
        options += ["--glob=!/" + re.sub(r"([^\w/.-])", r"\\\1", path.replace(os.sep, "/")) for path in protected]
        walk = [*_WALK, *options, *extra]
        if not self._matching:
            yield from map(Hit, self._files(real, walk, wanted))
            return
        # A masked copy is searched whatever the real file holds, or a match in it would tell of that.
        is_suspect = self._path_rules.secrets.is_suspect
        suspects = self._files(
            real, [*walk, *_SECRET_NAMES], lambda each: is_suspect(each.rpartition("/")[2]) and wanted(each)
        )
        masked = set(filter(self._path_rules.mask_at, suspects))
        for path in masked:
            yield from self._in_file(path, path, *extra)
        with closing(self._ripgrep([*walk, *self._matching, "--", "."], real)) as found:
            for name, lines in groupby(found, itemgetter(0)):
                path = self._allowed(real, name, wanted)
                if path and path not in masked and not self._path_rules.mask_at(path):
                    yield from (Hit(path, line, text) for _, line, text in lines)

    def _files(self, real: str, walk: list[str], wanted: Callable[[str], bool]) -> Iterator[str]:
        with closing(self._ripgrep([*walk, "--files", "--", "."], real)) as found:
            yield from filter(None, (self._allowed(real, name, wanted) for name, _, _ in found))

    def _allowed(self, real: str, name: bytes, wanted: Callable[[str], bool]) -> str:
        """Returns the path of a file that ripgrep names, or "" if it is not to be shown."""
        relative = os.fsdecode(name[2:])
        path = os.path.join(real, relative.replace("/", os.sep))
        return path if wanted(relative) and not self._path_rules.refusal(path, masked=True) else ""

    def _in_file(self, real: str, typed: str, *extra: str) -> Generator[Hit]:
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(open_file(real, typed, buffering=0))
            if not self._matching:
                yield Hit(real)
                return
            if mask := self._path_rules.mask_at(real, self._named if typed != real else "", os.fstat(file.fileno())):
                file = stack.enter_context(TemporaryFile(buffering=0))
                file.write(mask.data)
                file.seek(0)
            with closing(self._ripgrep([*extra, *self._matching, "--", "-"], None, file.fileno())) as found:
                yield from (Hit(real, line, text) for _, line, text in found)

    def _confirmed(self, hits: list[Hit]) -> Iterator[Hit]:
        """A link swapped in during the walk could have led elsewhere, so what changed meanwhile is searched again."""
        again = ""
        for hit in hits:
            if self._is_unchanged(hit.path):
                yield hit
            elif hit.path != again:
                again = hit.path
                with suppress(OSError, Invalid):
                    yield from self._hits(partial(self._in_file, again, again))

    def _is_unchanged(self, path: str) -> bool:
        if path in self._path_rules.fixed or path == os.path.dirname(path):
            return True
        if path not in self._unchanged:
            self._unchanged[path] = False
            with suppress(OSError):
                found = os.lstat(path)
                untouched = found.st_ctime_ns < self._began and not stat.S_ISLNK(found.st_mode)
                self._unchanged[path] = untouched and self._is_unchanged(os.path.dirname(path))
        return self._unchanged[path]

    def _ripgrep(self, options: list[str], folder: str | None, stdin: int = DEVNULL) -> Generator[_Match]:
        record = _NAME if "--files" in options else _LINE
        rest = b""
        with Popen([ripgrep(), *_ALWAYS, *options], 0, stdin=stdin, stdout=PIPE, stderr=PIPE, cwd=folder) as process:
            assert process.stdout and process.stderr
            self._process = process
            try:
                while not self._stopped and (block := process.stdout.read(1 << 16)):
                    rest += block
                    at = 0
                    while found := record.match(rest, at):
                        at = found.end()
                        if found[1] is not None:
                            yield found[1], int(found[2] or 0), excerpt(found[4], int(found[3] or 1) - 1)
                    rest = rest[at:]
                problem = b"" if self._stopped else process.stderr.read(2000)
                self._skipped |= not (self._stopped or problem) and process.wait() == _COULD_NOT_READ
            finally:
                process.kill()
        if problem and b"No files were searched" not in problem:
            message = " ".join(problem.decode(errors="replace").removeprefix("rg: ").split("\n\n")[0].split())
            raise BadPattern(f"The pattern or glob is not valid: {message}. A pattern is a Rust regex for one line.")


def _is_legacy_file(real: str) -> bool:
    with suppress(OSError, Invalid), open_file(real, real) as file:
        data = file.read(MAX_WHOLE)
        return is_legacy(Encoding.of(data).decode(data, real))
    return False
