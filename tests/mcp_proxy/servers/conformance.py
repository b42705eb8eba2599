"""The tools, prompts and resources that the official conformance suite calls, written from its scenarios' texts."""

import time

from plain import AUDIO, IMAGE, META, PNG, PlainServer, RpcError, form, sample, text

server = PlainServer()
server.capabilities |= {
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
}
ROOTS = {"method": "roots/list", "params": {}}
STEP_SEC = 0.05


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded text."}}


for name, result in {
    "simple_text": "This is a simple text response for testing.",
    "image_content": {"content": [IMAGE]},
    "audio_content": {"content": [AUDIO]},
    "embedded_resource": {"content": [embedded("test://embedded-resource")]},
    "multiple_content_types": {"content": [text("Three kinds:"), IMAGE, embedded("test://mixed-content-resource")]},
    "error_handling": {"content": [text("It failed on purpose.")], "isError": True},
}.items():
    server.tool(lambda _, result=result: result, f"test_{name}")


MIRRORED = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
server.tool(lambda request: str(request.args), "test_custom_header", inputSchema=MIRRORED)


@server.tool
def test_tool_with_logging(request):
    for words in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        request.log(words)
        time.sleep(STEP_SEC)
    return "logged"


@server.tool
def test_logging_tool(request):
    request.log("a message")
    return "logged"


@server.tool
def test_tool_with_progress(request):
    for done in (0, 50, 100):
        request.progress(done, 100)
        time.sleep(STEP_SEC)
    return "done"


def missing(request, questions, state=None):
    """A result that asks these questions, unless the request answers them all."""
    if questions.keys() <= request.params.get("inputResponses", {}).keys():
        return None
    return {"resultType": "input_required", "inputRequests": questions} | ({"requestState": state} if state else {})


def put(request, question):
    """Asks in the way of this server's era."""
    if not server.stateless:
        return f"Answer: {server.ask(question)['result']}"
    return missing(request, {"only": question}) or f"Answer: {request.params['inputResponses']['only']}"


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
DEFAULTS = form(
    "Defaults",
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    "Enums",
    untitledSingle=OPTIONS,
    titledSingle={"type": "string", "oneOf": titled("value1", "value2", "value3")},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2", "value3")}},
)
server.tool(lambda request: put(request, sample(request.args["prompt"])), "test_sampling")
server.tool(lambda request: put(request, form(request.args["message"])), "test_elicitation")
server.tool(lambda request: put(request, DEFAULTS), "test_elicitation_sep1034_defaults")
server.tool(lambda request: put(request, ENUMS), "test_elicitation_sep1330_enums")
server.tool(lambda request: put(request, form("Name?")), "test_streaming_elicitation")


def with_input(name, questions, state=None):
    def run(request):
        if request.params.get("requestState", state) != state:
            raise RpcError(-32602, "The state was changed")
        return missing(request, questions, state) or f"state-ok {request.params['inputResponses']}"

    server.tool(run, f"test_input_required_result_{name}")


CONFIRM = {"confirm": form("Please confirm", ok={"type": "boolean"})}
with_input("elicitation", {"user_name": form("What is your name?")})
with_input("sampling", {"capital_question": sample("What is the capital of France?")})
with_input("list_roots", {"client_roots": ROOTS})
with_input("request_state", CONFIRM, "kept")
with_input("tampered_state", CONFIRM, "sealed")
with_input("multiple_inputs", {"user_name": form("Name?"), "greeting": sample("Greet"), "client_roots": ROOTS}, "all")


@server.tool
def test_input_required_result_multi_round(request):
    if request.params.get("requestState") == "two":
        return "both steps are done"
    second = {"step2": form("Colour?", color={"type": "string"})}
    return missing(request, {"step1": form("Name?")}, "one") or missing(request, second, "two")


@server.tool
def test_input_required_result_capabilities(request):
    declared = request.meta[f"{META}clientCapabilities"]
    questions = {"sampling": sample("Hello"), "elicitation": form("Name?")}
    return missing(request, {name: each for name, each in questions.items() if name in declared}) or "done"


@server.tool
def test_missing_capability(request):
    if "sampling" not in request.meta[f"{META}clientCapabilities"]:
        raise RpcError(-32021, "It needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return "done"


@server.tool
def test_trigger_tool_change(request):
    server.tool(lambda _: "new", f"added_{len(server.tools)}")
    server.announce("tools/list_changed")
    return "changed"


@server.tool
def test_trigger_prompt_change(request):
    PROMPTS[f"added_{len(PROMPTS)}"] = lambda _: [text("new")]
    server.announce("prompts/list_changed")
    return "changed"


@server.tool
def touch(request):
    server.announce("resources/updated", uri=request.args["uri"])
    return "touched"


PROMPTS = {
    "test_simple_prompt": lambda _: [text("This is a simple prompt for testing.")],
    "test_prompt_with_arguments": lambda args: [text(f"arg1='{args['arg1']}', arg2='{args['arg2']}'")],
    "test_prompt_with_embedded_resource": lambda args: [embedded(args["resourceUri"]), text("Read it.")],
    "test_prompt_with_image": lambda _: [IMAGE, text("Look at it.")],
    "test_input_required_result_prompt": lambda _: [text("With context.")],
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "This is the content of the static text resource."},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    "test://watched-resource": {"mimeType": "text/plain", "text": "watched"},
}


def get_prompt(request):
    name = request.params["name"]
    asked = "input_required" in name and missing(
        request, {"user_context": form("Context?", context={"type": "string"})}
    )
    return asked or {"messages": [{"role": "user", "content": block} for block in PROMPTS[name](request.args)]}


def read_resource(request):
    uri = request.params["uri"]
    if uri.startswith("test://template/"):
        return {"contents": [{"uri": uri, "mimeType": "text/plain", "text": f"Data for ID: {uri.split('/')[3]}"}]}
    if uri not in RESOURCES:
        raise RpcError(-32602 if server.stateless else -32002, "Resource not found", {"uri": uri})
    return {"contents": [{"uri": uri} | RESOURCES[uri]]}


TEMPLATE = {"uriTemplate": "test://template/{id}/data", "name": "data"}
server.methods |= {
    "prompts/list": lambda _: {"prompts": [{"name": name, "description": name} for name in PROMPTS]},
    "prompts/get": get_prompt,
    "resources/list": lambda _: {"resources": [{"uri": uri, "name": uri, "description": uri} for uri in RESOURCES]},
    "resources/templates/list": lambda _: {"resourceTemplates": [TEMPLATE]},
    "resources/read": read_resource,
    "resources/subscribe": lambda _: {},
    "resources/unsubscribe": lambda _: {},
    "completion/complete": lambda request: {"completion": {"values": [request.params["ref"].get("name", "uri")]}},
}
server.run()
