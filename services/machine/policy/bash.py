"""Parses bash through shfmt's syntax tree. A line of plain words and pipes needs no process."""

import atexit
import re
import shutil
import subprocess
import sysconfig
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import msgspec

from services.machine.policy.errors import TooBig, Unparsable
from services.machine.policy.syntax import HOLE, Command, Input, Script, printed

MAX_TREE_BYTES = 24 << 20
MAX_PLAIN = 1000
MAX_NAMED = 16

type Node = dict[str, Any]

_PIECE = r"""[\w./:,+@%=*?~^-]++|'[^'\x00-\x1f]*+'|"[^"$`\\\x00-\x1f]*+\""""
_PIECES = re.compile(_PIECE)
_TOKEN = re.compile(rf"(&&|\|\|?|;)|(?<= )([12]?)(>&|> ?)((?<=&)[12]|(?<!&)/dev/null)(?![^ ;|&])|((?:{_PIECE})++)|( +)")
_KEYWORDS = re.compile(
    "if|then|elif|else|fi|for|select|in|while|until|do|done|case|esac|function|time|coproc"
    "|let|declare|local|export|readonly|typeset|nameref"
)
_BRACES = re.compile(r"(?<!\\)\{(?=[^{}]*(?:,|\.\.))[^{}]*\}")
_PLAIN_NODES = {None, "File", "CallExpr", "BinaryCmd", "Lit", "SglQuoted", "DblQuoted"}
_NOT_FILES = re.compile(r"/dev/(null|stdout|stderr|fd/[12])")
_PATH = re.compile(r"[\w./~][\w./+-]*")
_SETS_VARIABLES = re.compile(
    r"\b(IFS|eval|source|read|readarray|mapfile|declare|typeset|local|export|readonly|unset|let|getopts|printf|trap)\b"
    r"|\$\{!|\(\(|(^|[\s;&|])\.\s"
)

_spare: list[subprocess.Popen[bytes]] = []  # There is at most one for each thread that parses.


def parse_plain(line: str) -> Script | None:
    """Builds the tree that shfmt would, or returns None unless the line is pipes and chains of simple words."""
    tokens = _TOKEN.findall(line[:MAX_PLAIN])
    if sum(len("".join(each)) for each in tokens) != len(line):
        return None
    statements: list[Node] = []
    words: list[str] = []
    redirects: list[Node] = []
    is_piped = False
    for operator, descriptor, redirect, target, word, blank in [*tokens, (";", "", "", "", "", "")]:
        if blank:
            continue
        if word:
            words.append(word)
        elif redirect:
            redirects.append({"N": {"Value": descriptor or "1"}, "Op": redirect.strip(), "Word": _word(target)})
        elif not words or "=" in words[0] or _KEYWORDS.fullmatch(words[0]):
            return None
        else:
            statement: Node = {"Cmd": {"Type": "CallExpr", "Args": [*map(_word, words)]}, "Redirs": redirects}
            if is_piped:
                statement = {"Cmd": {"Type": "BinaryCmd", "Op": "|", "X": statements.pop(), "Y": statement}}
            statements.append(statement)
            words, redirects = [], []
            is_piped = operator == "|"
    return _flatten({"Type": "File", "Stmts": statements})


def _word(typed: str) -> Node:
    text = "".join(part[1:-1] if part[0] in "'\"" else part for part in _PIECES.findall(typed))
    return {"Parts": [{"Type": "SglQuoted", "Value": text}]}


def parse(line: str) -> Script:
    # shfmt takes a carriage return for a blank, and bash for a letter: `echo \r#; rm a` holds no comment.
    source = line.replace("\r", "␍").replace(HOLE, "${_}").encode(errors="replace")
    with _take_shfmt() as shfmt:
        assert shfmt.stdin and shfmt.stdout
        with suppress(BrokenPipeError), shfmt.stdin:
            shfmt.stdin.write(source)
        _spare.append(_start_shfmt())
        tree = shfmt.stdout.read(MAX_TREE_BYTES)
        if len(tree) == MAX_TREE_BYTES:
            shfmt.kill()
            raise TooBig(f"its syntax tree is over {MAX_TREE_BYTES >> 20} MiB")
    if shfmt.returncode:
        raise Unparsable(tree[:200].decode(errors="replace").removeprefix("<standard input>:").strip())
    return _flatten(_with_programs_named(msgspec.json.decode(tree), line))


def _take_shfmt() -> subprocess.Popen[bytes]:
    """Starting shfmt takes longer than its work, so each line starts the process for the next."""
    with suppress(IndexError):
        while True:
            shfmt = _spare.pop()
            if shfmt.poll() is None:
                return shfmt
            _kill(shfmt)
    return _start_shfmt()


def _start_shfmt() -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    return subprocess.Popen([_shfmt(), "-ln=bash", "--to-json"], stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)


def _kill(shfmt: subprocess.Popen[bytes]) -> None:
    with shfmt:
        shfmt.kill()


@atexit.register
def _kill_spares() -> None:
    while _spare:
        _kill(_spare.pop())


def _with_programs_named(tree: Node, line: str) -> Node:
    """In `PY=python3; $PY a.py` and `for t in go cc; do $t -v; done`, a variable is surely one of a few programs."""
    if _SETS_VARIABLES.search(line):
        return tree
    statements = tree.get("Stmts", [])
    for at, statement in enumerate(statements[:MAX_NAMED]):
        first = statement
        while first.get("Cmd", {}).get("Op") == "&&":
            first = first["Cmd"]["X"]
        match first.get("Cmd"):
            case {"Select": _}:
                continue
            case {"Type": "ForClause", "Loop": {"Name": name, "Items": items}, "Do": body}:
                _name_program(name["Value"], items, body, line)
            case {"Type": "CallExpr", "Assigns": [{"Name": name, "Value": value} as only]} as call:
                if not {"Args", "Redirs", "Background", "Append", "Index"} & {*call, *first, *statement, *only}:
                    _name_program(name["Value"], [value], statements[at:], line)
    return tree


def _name_program(variable: str, values: list[Node], statements: list[Node], line: str) -> None:
    programs = [*map(_text, values)]
    is_set_once = len(re.findall(rf"(?<![\w$]){re.escape(variable)}\b", line)) == 1
    todo = [*statements] if is_set_once and len(programs) <= MAX_NAMED and all(map(_PATH.fullmatch, programs)) else []
    while todo:
        node = todo.pop()
        todo += _children(node)
        match node.get("Cmd"):
            case {"Args": [{"Parts": [{"Type": "DblQuoted", "Parts": [part]}] | [part]}, *rest]}:
                if part.get("Short") and part["Param"]["Value"] == variable:
                    each = [{"Cmd": node["Cmd"] | {"Args": [_word(program), *rest]}} for program in programs]
                    node["Cmd"] = each[0]["Cmd"] if len(each) == 1 else {"Type": "Block", "Stmts": each}


def _children(node: Node) -> list[Node]:
    inside = (*(value if isinstance(value, list) else [value]) for value in node.values())
    return [each for each in inside if isinstance(each, dict) and "Offset" not in each]


@cache
def _shfmt() -> str:
    folders = (sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
    for folder in folders:
        if found := shutil.which("shfmt", path=folder):
            return found
    raise Unparsable("shfmt is missing, so Hawser needs to be installed again")


@dataclass(frozen=True)
class _Context:
    """What a statement takes over from those around it."""

    stdin: Input | None = None
    captured: bool = False
    function: str = ""


def _flatten(tree: Node) -> Script:
    script = Script()
    todo = [(tree, _Context())]
    while todo:
        node, context = todo.pop()
        kind = node.get("Type")
        if kind not in _PLAIN_NODES or node.get("Background"):
            script.plain = False
        if "Cmd" in node or "Redirs" in node:
            command = _command(node, context)
            if command.words or command.writes:
                script.commands.append(command)
            if command.writes or command.stdin != context.stdin or any(HOLE in word for word in command.words):
                script.plain = False
            context = _Context(command.stdin, command.captured, context.function)
        elif kind == "BinaryCmd" and node["Op"] in ("|", "|&"):
            piped = Input(printed(_command(node["X"], context)), "pipe")
            todo += [(node["Y"], replace(context, stdin=piped)), (node["X"], replace(context, captured=True))]
            continue
        elif kind == "FuncDecl":
            context = replace(context, function=node.get("Name", {}).get("Value", ""))
        elif kind in ("CmdSubst", "ProcSubst"):
            stdin = Input(HOLE, "pipe") if node.get("Op") == ">(" else context.stdin
            context = replace(context, captured=True, stdin=stdin)
        elif kind == "ParamExp" and node.get("Exp", {}).get("Op") == "@" and _text(node["Exp"].get("Word")) == "P":
            script.commands.append(Command(("${…@P}",), danger="opaque"))
        elif kind in (None, "WordIter") and "Name" in node:
            script.assigned.append((node["Name"]["Value"], _text(node.get("Value"))))
            script.plain = False
        elif kind in ("Lit", "SglQuoted"):
            continue
        todo += [(child, context) for child in reversed(_children(node))]
    return script


def _command(statement: Node, context: _Context) -> Command:
    body = statement.get("Cmd", {})
    words = tuple(map(_text, body.get("Args", ()))) if body.get("Type") == "CallExpr" else ()
    if body.get("Type") == "DeclClause":
        options = (_text(each.get("Value")) for each in body.get("Args", ()) if "Name" not in each)
        words = (body["Variant"]["Value"], *options)
    stdin, captured = context.stdin, context.captured
    writes: list[str] = []
    truncates = False
    for redirect in statement.get("Redirs", ()):
        operator = redirect["Op"]
        target = _text(redirect.get("Word"))
        if operator in ("<<", "<<-"):
            quoted = any(part["Type"] != "Lit" or "\\" in part["Value"] for part in redirect["Word"]["Parts"])
            parts = redirect.get("Hdoc", {}).get("Parts", ())
            stdin = Input("".join(part["Value"] if quoted else _piece(part, quoted=True) for part in parts), "here")
        elif operator == "<<<":
            stdin = Input(target, "here")
        elif operator == "<":
            stdin = Input("", "here") if target == "/dev/null" else Input(HOLE, "file")
        elif not (operator in (">&", "<&") and re.fullmatch(r"\d*-?", target)):
            captured = captured or redirect.get("N", {}).get("Value", "1") == "1"
            if not _NOT_FILES.fullmatch(target):
                writes.append(target)
                truncates |= operator in (">", ">|", "&>") and body.get("Type") in (None, "CallExpr")
    forks_itself = words[:1] == (context.function,) and stdin and stdin.source == "pipe" and len(words) == 1
    return Command(words, stdin, captured, tuple(writes), truncates, "system" if forks_itself else None)


def _text(word: Node | None) -> str:
    return "".join(_piece(part, quoted=False) for part in (word or {}).get("Parts", ()))


def _piece(part: Node, *, quoted: bool) -> str:
    value: str = part.get("Value", "")
    match part["Type"]:
        case "Lit" if quoted:
            return re.sub(r'\\([$`"\\])|\\\n', r"\1", value)
        case "Lit":
            return re.sub(r"\\\n|\\(.)", r"\1", _BRACES.sub(HOLE, value))
        case "SglQuoted" if part.get("Dollar"):
            try:
                return value.encode("latin-1", "backslashreplace").decode("unicode_escape")
            except UnicodeDecodeError:
                return HOLE
        case "SglQuoted":
            return value
        case "DblQuoted":
            return "".join(_piece(each, quoted=True) for each in part.get("Parts", ()))
        case "ParamExp" if part.get("Param", {}).get("Value") == "HOME" and not {"Exp", "Repl", "Slice"} & set(part):
            return "~"
        case "ProcSubst":
            return "/dev/fd/63"
    return HOLE
