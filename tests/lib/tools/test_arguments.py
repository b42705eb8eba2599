from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.lib.tools import Args, Invalid, about, tool
from services.lib.tools.coerce_arguments import coerce_arguments


class Sample(Args):
    content: str
    limit: Annotated[int, about("How many", ge=1)] | None = None
    ratio: float = 0.5
    all: bool = False
    names: tuple[str, ...] = ()
    cwd: str = ""
    mode: Literal["text", "html"] = "text"


@tool("read", read_only=True)
async def sample(args: Sample, call, state) -> str:
    """Does a
    thing."""
    return args.content


def understood(**args):
    return coerce_arguments(sample.spec.schema, {"content": "x"} | args)


def test_the_function_gives_a_flat_schema():
    assert (sample.spec.name, sample.spec.description) == ("sample", "Does a thing.")
    assert sample.spec.schema["required"] == ["content"]
    assert sample.spec.schema["properties"]["limit"] == {"type": "integer", "minimum": 1, "description": "How many"}
    assert sample.spec.schema["properties"]["mode"] == {"type": "string", "enum": ["html", "text"], "default": "text"}


@pytest.mark.parametrize(
    ("name", "sent", "meant"),
    [
        ("limit", "5", 5),
        ("limit", " 5 ", 5),
        ("limit", 5.0, 5),
        ("limit", "-3", -3),
        ("ratio", "1e-2", 0.01),
        ("all", "false", False),
        ("all", "True", True),
        ("names", '["a"]', ["a"]),
        ("names", "a", ["a"]),
        ("cwd", 2027, "2027"),
        ("mode", "HTML", "html"),
    ],
)
def test_values_are_converted_by_the_schema(name, sent, meant):
    value = understood(**{name: sent})[name]
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("limit", "five"),
        ("limit", 1.5),
        ("limit", True),
        ("ratio", float("nan")),
        ("all", "maybe"),
        ("names", "[" * 9999),
    ],
)
def test_a_value_that_fits_no_reading_names_its_field(name, sent):
    with pytest.raises(Invalid, match=f"'{name}' must be"):
        understood(**{name: sent})


@given(st.text() | st.sampled_from(['{"n":  1.0}', "null", "5", "true"]))
def test_text_is_never_parsed(text):
    assert understood(content=text) == {"content": text}


@pytest.mark.parametrize("empty", ["", None])
def test_an_empty_option_is_left_out(empty):
    assert understood(cwd=empty, limit=empty, all=empty, names=empty) == {"content": "x"}


def test_wrong_and_missing_names_are_explained():
    with pytest.raises(Invalid, match="Did you mean 'limit'"):
        understood(limt=3)
    with pytest.raises(Invalid, match="Missing argument: content"):
        understood(content=None)


def test_a_wrong_choice_is_told_the_right_ones():
    schema = {"properties": {"status": {"type": "string", "enum": ["done", "open"]}}}
    assert coerce_arguments(schema, {"status": "Done"}) == {"status": "done"}
    with pytest.raises(Invalid, match=r"can't be 'completed'\. It takes: done, open"):
        coerce_arguments(schema, {"status": "completed"})
