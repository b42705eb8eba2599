"""The REST side of the gateway. The middleware has already checked the key."""

from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from services.gateway.calls.context import Gateway
from services.gateway.http import routes
from services.lib.runtime.plugins import modules_in
from services.lib.tools import Failed


def build_rest_app(gateway: Gateway) -> FastAPI:
    release = version("hawser-bridge")
    app = FastAPI(title="Hawser", version=release, docs_url=None, redoc_url=None, redirect_slashes=False)

    @app.exception_handler(Failed)
    async def explain(request: Request, error: Failed) -> JSONResponse:
        return JSONResponse({"error": str(error)}, routes.STATUS.get(error.code, 500))

    @app.exception_handler(RequestValidationError)
    async def explain_input(request: Request, error: RequestValidationError) -> JSONResponse:
        flaw = error.errors()[0]
        where = ".".join(map(str, flaw["loc"]))
        return JSONResponse({"error": f"{where[:200]}: {flaw['msg']}. /openapi.json describes this route."}, 422)

    @app.exception_handler(404)
    async def explain_address(request: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"error": "Nothing is at this address. MCP is at /mcp; /openapi.json has the rest."}, 404)

    for module in modules_in(routes):
        module.add_routes(app, gateway)
    return app
