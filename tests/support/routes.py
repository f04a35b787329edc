"""The API's routes."""

from types import SimpleNamespace

from fastapi.routing import iter_route_contexts

from nxlab.server.api import app


def every_route():
    """From the app itself, so that a route added later is walked too."""
    routes = iter_route_contexts(app.create(SimpleNamespace(database=None), print).routes)
    return sorted({f"{method} {route.path}" for route in routes for method in route.methods or ["GET"]})
