"""Defaults < the config file < `HAWSER_*` variables. Flags reach workers as variables."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import inspect

from services.lib.config.home import config_path
from services.lib.config.settings import Settings

MAX_CONFIG_BYTES = 1 << 20
MAX_VALUES = 200_000  # YAML's aliases can make a small file huge

type KeyPath = tuple[str | int, ...]
_SHAPE = inspect.type_info(Settings)


class ConfigError(Exception):
    """Names the file and line, or the variable, and what is wrong there."""


@dataclass
class _SettingError(Exception):
    key_path: KeyPath
    problem: str


def load(defaults: Mapping[str, Any] | None = None) -> Settings:
    path = config_path()
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        if not isinstance(error, FileNotFoundError) or "HAWSER_CONFIG" in os.environ:
            raise ConfigError(f"{path} can't be read: {error.strerror}. Check the path.") from None
        data = b""
    return parse(data, path, os.environ, defaults)


def parse(data: bytes, path: Path, variables: Mapping[str, str], defaults: Mapping[str, Any] | None = None) -> Settings:
    """Returns the settings that a file with these bytes would give."""
    if len(data) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{path} is over {MAX_CONFIG_BYTES >> 20} MiB, the most that a config file may be.")
    origins: dict[KeyPath, str] = {(): str(path)}
    try:
        values = _merge(dict(defaults or {}), _read_file(data, path, origins))
        for name, text in sorted(variables.items()):
            key_path = tuple(name.removeprefix("HAWSER_").lower().split("__"))
            if name.startswith("HAWSER_") and (len(key_path) > 1 or key_path[0] in Settings.__struct_fields__):
                origins = {known: origin for known, origin in origins.items() if known[: len(key_path)] != key_path}
                origins[key_path] = name
                origins.setdefault(key_path[:1], name)
                values = _merge(values, _read_variable(key_path, text))
        return _convert(values)
    except _SettingError as error:
        known = max((key_path for key_path in origins if error.key_path[: len(key_path)] == key_path), key=len)
        setting = ".".join(map(str, error.key_path))
        raise ConfigError(f"{origins[known]}: {setting}{': ' if setting else ''}{error.problem}") from None


def _read_file(data: bytes, path: Path, origins: dict[KeyPath, str]) -> dict[str, Any]:
    try:
        # Tabs may indent JSON, though not YAML.
        is_json = data.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
        node = yaml.compose(data.replace(b"\t", b" ") if is_json else data, yaml.SafeLoader)
        values = _Reader(path, origins).read(node, _SHAPE, ()) if node else None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Mend the YAML there."
        raise ConfigError(f"{path}, line {line}: {error.problem}. {hint}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None
    if not isinstance(values, dict | None):
        raise ConfigError(f"{path} must hold settings by name, such as `shell: {{mode: ask}}`.")
    return values or {}


def _read_variable(key_path: tuple[str, ...], text: str) -> dict[str, Any]:
    shape = _SHAPE
    for depth, name in enumerate(key_path):
        shape = _field(shape, name, key_path[: depth + 1])
    value: Any = text or None
    if text.startswith(("[", "{")) and not isinstance(_without_none(shape), inspect.StrType):
        try:
            node = yaml.compose(text, yaml.SafeLoader)
            value = node and _Reader(Path(), {}).read(node, shape, key_path)
        except yaml.YAMLError:
            raise _SettingError(key_path, "is not a valid list or mapping. Write it as JSON.") from None
    elif isinstance(_without_none(shape), inspect.VarTupleType):
        value = [item.strip() for item in text.split(",") if item.strip()]
    elif text and isinstance(shape, inspect.LiteralType):
        value = text.lower()
    for name in reversed(key_path):
        value = {name: value}
    return dict(value)


def join_pairs(text: str) -> str:
    """JSON writes an emoji as two escapes, which a YAML reader leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16")


def _without_none(shape: inspect.Type) -> inspect.Type:
    if isinstance(shape, inspect.UnionType):
        return next(each for each in shape.types if not isinstance(each, inspect.NoneType))
    return shape


def _field(shape: inspect.Type, name: str, key_path: KeyPath) -> inspect.Type:
    if isinstance(shape, inspect.DictType):
        return shape.value_type
    if not isinstance(shape, inspect.StructType):
        return inspect.AnyType()
    fields = {field.encode_name: field.type for field in shape.fields}
    if name not in fields:
        nearest = difflib.get_close_matches(name, fields, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"The names here are: {', '.join(fields)}."
        raise _SettingError(key_path, f"no such setting. {hint}")
    return fields[name]


class _Reader:
    """Reads YAML by the type each setting has, so that `allow: [true, 7z]` holds two commands' names."""

    def __init__(self, path: Path, origins: dict[KeyPath, str]) -> None:
        self._path = path
        self._origins = origins
        self._values_left = MAX_VALUES
        self._loader = yaml.SafeLoader("")

    def read(self, node: yaml.Node, shape: inspect.Type, key_path: KeyPath) -> Any:
        self._origins.setdefault(key_path, f"{self._path}, line {node.start_mark.line + 1}")
        self._values_left -= 1
        if self._values_left < 0:
            raise _SettingError((), f"holds over {MAX_VALUES} values.")
        shape = _without_none(shape)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, shape, key_path)
        item = shape.item_type if isinstance(shape, inspect.VarTupleType) else inspect.AnyType()
        if isinstance(node, yaml.SequenceNode):
            return [self.read(each, item, (*key_path, index)) for index, each in enumerate(node.value)]
        if node.tag.endswith(":null"):
            return None
        try:
            node.value = join_pairs(node.value)
        except UnicodeError:
            raise _SettingError(key_path, "has half of a pair of \\u escapes. Write the character itself.") from None
        if isinstance(shape, inspect.VarTupleType):
            return [self.read(node, item, key_path)]
        if isinstance(shape, inspect.LiteralType):
            if node.value.lower() not in shape.values:
                raise _SettingError(
                    key_path, f"must be one of {', '.join(map(str, shape.values))}, not {node.value!r}."
                )
            return node.value.lower()
        try:
            return node.value if isinstance(shape, inspect.StrType) else self._loader.construct_object(node)
        except ValueError, LookupError, AttributeError:  # It may be an impossible date. Its setting's type judges it.
            return node.value

    def _mapping(self, node: yaml.MappingNode, shape: inspect.Type, key_path: KeyPath) -> dict[str, Any]:
        is_section = isinstance(shape, inspect.StructType)
        values: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag.endswith(":merge"):
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(base, yaml.MappingNode):
                        raise _SettingError(key_path, "`<<` takes a mapping.")
                    inherited = self.read(base, shape, key_path) | inherited
                continue
            name = str(key.value).lower().replace("-", "_") if is_section else str(key.value)
            here = (*key_path, name)
            self._origins[here] = f"{self._path}, line {key.start_mark.line + 1}"
            if name in values:
                raise _SettingError(here, "is given twice. Keep one.")
            values[name] = self.read(value, _field(shape, name, here), here)
        return {name: value for name, value in (inherited | values).items() if value is not None or not is_section}


def _merge(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for name, value in upper.items():
        below = merged.get(name, {})
        merged[name] = _merge(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return {name: value for name, value in merged.items() if value is not None}


def _convert(values: dict[str, Any]) -> Settings:
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        key_path = tuple(int(index) if index else name for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", place))
        raise _SettingError(key_path, f"{problem.rstrip('.')}.") from None
