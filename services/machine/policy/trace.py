"""Follows a line through wrappers, nested shells and inline code, down to every command that it would run."""

import posixpath
import re
from dataclasses import dataclass, field, replace

from services.machine.policy import bash, cmd
from services.machine.policy.errors import NeedsProcess, TooBig, Unparsable
from services.machine.policy.forms import danger_of, guessed_danger, is_path_among
from services.machine.policy.inline import effects_of
from services.machine.policy.nested import Nested, interpreted_by, interpreter_named, wrapped_by, wrappers_named
from services.machine.policy.powershell import PARSER
from services.machine.policy.programs import is_listed
from services.machine.policy.syntax import HOLE, Command, Danger, Input, Script, Words, printed, program_name, shown

MAX_DEPTH = 16
MAX_STEPS = 2000
MAX_SCRIPTS = 100

_COMPUTED_NAME = re.compile(r"[\0*?{]|\[.+\](?!\]*(::|\())")


@dataclass
class Step:
    """One command that the line would run."""

    words: Words
    outer: tuple[Words, ...] = ()  # the commands that run it
    danger: Danger | None = None
    form: Words = ()  # the words that an `allow` rule must name to accept the danger
    note: str = ""
    transparent: bool = False
    runs_code: bool = False

    @property
    def program(self) -> str:
        return program_name(self.words[0])

    def flag(self, danger: Danger, note: str = "", form: Words = ()) -> None:
        if not self.danger:
            self.danger = danger
            self.note = note
            self.form = form or self.words


@dataclass(frozen=True)
class _Scope:
    outer: tuple[Words, ...] = ()
    stdin: Input | None = None
    captured: bool = False
    ignored: tuple[Danger, ...] = ()
    language: str = "bash"


@dataclass
class Trace:
    quick: bool = False  # raise NeedsProcess rather than start a process
    steps: list[Step] = field(default_factory=list)
    written: dict[str, str] = field(default_factory=dict)  # the files of its redirections, with what goes into them
    assigned: list[str] = field(default_factory=list)
    plain: bool = True
    _downloaded: set[str] = field(default_factory=set)
    _scripts: int = 0

    def follow(self, line: str, language: str) -> None:
        self._script(line, _Scope(language=language))

    def _script(self, text: str, scope: _Scope) -> None:
        self._scripts += 1
        if self._scripts > MAX_SCRIPTS:
            raise TooBig(f"it holds over {MAX_SCRIPTS} nested scripts")
        try:
            script = self._parse(text, scope.language)
        except Unparsable as error:
            self._add((text,), scope).flag("opaque", f"it can't be parsed ({error})")
            # A shell runs what comes before a syntax error, and no approval may lift a refusal of that.
            script = cmd.parse(text.replace(";", "\n").replace("'", ""))
        if not scope.outer:
            self.plain = script.plain
        editors = (value for name, value in script.assigned if name.endswith("EDITOR"))
        unattended = replace(scope, ignored=(*scope.ignored, "interactive"))
        for_git = unattended if any(is_listed(value, "unattended_editors") for value in editors) else scope
        for command in script.commands:
            self._command(command, for_git if command.words[:1] == ("git",) else scope)
        self._assign(script.assigned, scope)

    def _parse(self, text: str, language: str) -> Script:
        if language == "cmd":
            return cmd.parse(text)
        if language == "bash" and (script := bash.parse_plain(text)):
            return script
        if self.quick:
            raise NeedsProcess
        return bash.parse(text) if language == "bash" else PARSER.parse(text)

    def _add(self, words: Words, scope: _Scope) -> Step:
        if len(self.steps) >= MAX_STEPS:
            raise TooBig(f"it holds over {MAX_STEPS} commands")
        if len(scope.outer) > MAX_DEPTH:
            raise TooBig(f"it nests commands over {MAX_DEPTH} deep")
        self.steps.append(Step(words, scope.outer))
        return self.steps[-1]

    def _assign(self, assigned: list[tuple[str, str]], scope: _Scope) -> None:
        for name, value in assigned:
            self.assigned.append(name)
            if value and is_listed(name, "command_variables"):
                inner = _Scope((*scope.outer, (f"{name}=",)), ignored=("interactive",))
                self._script(value, inner)
            elif is_listed(name, "expanded_variables") and re.search(r"\$\(|`|\0|/dev/", value):
                self._add((f"{name}={value}",), scope).flag("opaque")

    def _command(self, command: Command, scope: _Scope) -> None:
        command = replace(command, stdin=command.stdin or scope.stdin, captured=command.captured or scope.captured)
        self._redirections(command, scope)
        if not command.words:
            return
        step = self._add(command.words, scope)
        name = step.program
        if command.danger:
            step.flag(command.danger)
        elif _COMPUTED_NAME.search(name) and name != "?":
            step.flag("opaque", "the program's name is worked out at run time")
        elif found := danger_of(command, scope.ignored):
            step.flag(found[0], form=found[1])
        inner = replace(scope, outer=(*scope.outer, command.words), stdin=command.stdin, captured=command.captured)
        if is_listed(name, "downloaders"):
            self._downloaded.update(map(program_name, command.words[1:]))
        if name == "alias":
            for definition in command.words[1:]:
                self._script(definition.partition("=")[2] or "true", replace(inner, ignored=("interactive",)))
        followed = False
        for wrapper in wrappers_named(name):
            if nested := wrapped_by(wrapper, name, command.words):
                followed |= bool(nested.commands or nested.code)
                step.transparent = wrapper.transparent and command.words[0] == name and bool(nested.commands)
                within = replace(inner, ignored=("system", "interactive")) if wrapper.place == "container" else inner
                self._nested(nested, wrapper.joins, step, within, prompts=wrapper.place == "remote" or name == "wsl")
        if program := interpreter_named(name):
            step.runs_code = program.code_is in ("value", "operand", "rest")
            self._nested(interpreted_by(program, command), program.language, step, inner, prompts=program.prompts)
            return
        if name != command.words[0].lower():
            self._file(command.words[0], "", step, inner)
        if not followed:
            self._guess(command, step, inner)

    def _guess(self, command: Command, step: Step, scope: _Scope) -> None:
        """Judges a program or script of which too little is known."""
        name = program_name(command.words[0])
        if step.danger or "(" in name or is_listed(name, "everyday"):
            return
        if found := guessed_danger(command, scope.ignored):
            step.flag(found[0], form=found[1] if command.words is step.words else step.words)
            return
        starts = (at for at, word in enumerate(command.words[1:-1], 1) if is_listed(word, "often_wrapped"))
        if start := next(starts, None):
            # It may run no such thing, so this can make a line ask, but neither refuses it nor needs a rule.
            known = len(self.steps)
            self._command(Command(command.words[start:]), _Scope(scope.outer, ignored=("interactive", *scope.ignored)))
            if harmful := next((each for each in self.steps[known:] if each.danger), None):
                danger: Danger = "deletes" if harmful.danger == "deletes" else "opaque"
                step.flag(danger, f"it may run `{shown(harmful.words)}`")
            del self.steps[known:]

    def _redirections(self, command: Command, scope: _Scope) -> None:
        for target in command.writes:
            words = (*command.words[:3], ">", target)
            self.written[posixpath.normpath(target)] = printed(command)
            if is_path_among(target, "system") and "system" not in scope.ignored:
                self._add(words, scope).flag("system")
            elif command.truncates and (not command.words or is_listed("_".join(command.words), "silent")):
                self._add(words, scope).flag("deletes", "it empties the file")

    def _nested(self, nested: Nested, language: str, step: Step, scope: _Scope, *, prompts: bool) -> None:
        self._assign(nested.assigned, scope)
        for words in nested.commands:
            self._command(Command(words), scope)
        for its_language, code in nested.code:
            self._code(code, its_language, step, scope)
        for file in nested.files:
            self._file(file, language, step, scope)
            script = Command((file, *nested.arguments))
            if is_listed(program_name(file), "known_scripts") and (found := danger_of(script, scope.ignored)):
                step.flag(found[0], form=(step.words[0], file, *found[1][1:]))
            self._guess(replace(script, stdin=scope.stdin), step, scope)
        if nested.reads_input and scope.stdin:
            if scope.stdin.source != "here" or scope.stdin.text == HOLE:
                step.flag("opaque", "it runs whatever comes through its input", (*step.words, HOLE))
            if scope.stdin.text != HOLE:
                self._code(scope.stdin.text, language, step, replace(scope, stdin=None))
        elif nested.reads_input and prompts and "interactive" not in scope.ignored:
            step.flag("interactive")

    def _code(self, code: str, language: str, step: Step, scope: _Scope) -> None:
        if language in ("bash", "powershell", "cmd"):
            if code == HOLE:
                step.flag("opaque", "its code is worked out at run time")
            else:
                self._script(code, replace(scope, language=language))
            return
        effects = effects_of(code, language)
        if effects.danger or (step.runs_code and code.strip() == HOLE):
            step.flag(effects.danger or "opaque", form=(*step.words, code))
        for line in effects.lines:
            self._code(line, "bash", step, scope)
        for words in effects.commands:
            self._command(Command(words), scope)

    def _file(self, path: str, language: str, step: Step, scope: _Scope) -> None:
        """A script is not read, unless this very line makes it."""
        if path.startswith("/dev/fd/") or program_name(path) in self._downloaded:
            step.flag("opaque", "it runs a script that is fetched or made at run time", (*step.words, HOLE))
        elif (code := self.written.get(posixpath.normpath(path))) is not None:
            if not language:
                shebang = code.partition("\n")[0].split() if code.startswith("#!") else []
                programs = filter(None, (interpreter_named(program_name(word)) for word in shebang))
                language = next((program.language for program in programs), "bash")
            self._code(code, language, step, scope)
