"""Tells what a piece of inline code does, as far as its text shows."""

import ast
import re
import warnings
from dataclasses import dataclass, field

from services.machine.policy.programs import Language, known
from services.machine.policy.syntax import HOLE, Danger, Words

_HOLE_NAME = "__hole__"
_ONE_STRING = re.compile(r"""\s*(?:'([^'\\]*)'|"([^"\\$#@]*)")\s*(?:$|[);}]|,\s*\{)""")
_LITERAL = re.compile(r"""'[^'\\]*'|"[^"\\]*\"""")
_ONE_PROGRAM = re.compile(rf"\s*(?:{_LITERAL.pattern})\s*(?:\)|,\s*\[(?:{_LITERAL.pattern}|[\s,]){{0,200}}+\])")


@dataclass
class Effects:
    danger: Danger | None = None
    lines: list[str] = field(default_factory=list)  # what it gives to a shell
    commands: list[Words] = field(default_factory=list)  # what it starts with no shell


def effects_of(code: str, language: str) -> Effects:
    patterns = known().languages[language]
    if language == "python":
        return _python(code, patterns)
    effects = Effects()
    for call in re.finditer(patterns.runs, code):
        literal = _ONE_STRING.match(code, call.end())
        effects.lines.append((literal[1] or literal[2] or "") if literal else HOLE)
    for call in re.finditer(patterns.starts, code):
        literal = None if "shell" in code else _ONE_PROGRAM.match(code, call.end())
        effects.commands.append(tuple(each[1:-1] for each in _LITERAL.findall(literal[0])) if literal else (HOLE,))
    if re.search(patterns.deletes, code):
        effects.danger = "deletes"
    elif re.search(patterns.opaque, code):
        effects.danger = "opaque"
    return effects


def _python(code: str, patterns: Language) -> Effects:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(code.replace("␍", "").replace(HOLE, _HOLE_NAME))))
    except SyntaxError, ValueError, MemoryError:
        return Effects("opaque")
    names = _NameResolver(nodes)
    effects = Effects()
    called: set[ast.AST] = set()
    for node in nodes:
        if isinstance(node, ast.Call) and any(re.fullmatch(patterns.runs, name) for name in names.of(node.func)):
            called.add(node.func)
            match node.args[0] if node.args else None:
                case ast.List(items) | ast.Tuple(items):
                    effects.commands.append(tuple(map(_literal, items)))
                case line:
                    effects.lines.append(_literal(line))
        if _deletes_by_argument(node, names, patterns):
            effects.danger = "deletes"
        for name in names.of(node):
            if re.fullmatch(patterns.deletes, name):
                effects.danger = "deletes"
            elif re.fullmatch(patterns.opaque, name) or (re.fullmatch(patterns.runs, name) and node not in called):
                effects.danger = effects.danger or "opaque"
        if isinstance(node, ast.Expr) and names.of(node.value) == [_HOLE_NAME]:
            effects.danger = effects.danger or "opaque"
    return effects


def _deletes_by_argument(node: ast.AST, names: _NameResolver, patterns: Language) -> bool:
    """Finds a query that deletes, or a file that is opened only to empty it."""
    match node:
        case ast.Expr(ast.Call(ast.Name("open"), [_, ast.Constant("w" | "wb")])):
            return True
        case ast.Call(ast.Attribute(ast.Call(ast.Name("open"), [_, ast.Constant("w" | "wb")]), "close")):
            return True
        case ast.Call(ast.Attribute(_, "write_text" | "write_bytes"), [ast.Constant("" | b"")]):
            return True
        case ast.Call(function, [query, *_]) if any(re.fullmatch(patterns.queries, n) for n in names.of(function)):
            return bool(re.search(known().languages["database"].deletes, _literal(query)))
    return False


class _NameResolver:
    """Gives an expression's dotted names, through imports. `?` is a part that is computed."""

    def __init__(self, nodes: list[ast.AST]) -> None:
        self._imported: dict[str, str] = {}
        self._starred: list[str] = []
        for node in nodes:
            if isinstance(node, ast.Import):
                self._imported |= {each.asname: each.name for each in node.names if each.asname}
            elif isinstance(node, ast.ImportFrom):
                self._imported |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
                self._starred += [f"{node.module}." for each in node.names if each.name == "*"]
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                meant = self.of(node.value)
                if meant in (["os"], ["shutil"], ["subprocess"]):
                    self._imported[node.targets[0].id] = meant[0]

    def of(self, node: ast.AST) -> list[str]:
        match node:
            case ast.Name(name, ast.Load()):
                return [self._imported.get(name, name), *(module + name for module in self._starred[:8])]
            case ast.Attribute(owner, name):
                return [f"{each}.{name}" for each in self.of(owner) or [""]]
            case ast.Call(ast.Name("__import__") | ast.Attribute(_, "import_module"), [module, *_]):
                return [_literal(module).replace(HOLE, "?")]
            case ast.Call(ast.Name("getattr"), [owner, attribute, *_]):
                return [f"{each}.{_literal(attribute).replace(HOLE, '?')}" for each in self.of(owner) or [""]]
        return []


def _literal(node: ast.AST | None) -> str:
    match node:
        case ast.Constant(str(text)):
            return text.replace(_HOLE_NAME, HOLE)
        case ast.JoinedStr(parts):
            return "".join(map(_literal, parts))
        case ast.Attribute(ast.Name("sys"), "executable"):
            return "python"
    return HOLE
