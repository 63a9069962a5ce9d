"""What the server was asked, and so what is known of it. Its health alone shows little."""

import re
from contextlib import suppress

from kiln_selftest.outcomes import list_faults
from kiln_selftest.report import Check
from kiln_selftest.serve.client import Client, ServerError, pick
from kiln_selftest.serve.options import TCP
from kiln_selftest.serve.server import Server
from kiln_selftest.serve.traffic import Request

REQUESTS = "serve.requests"

_FIX = "add tests = [...] to [serve], with a request for each route, or add [answers]"
_METHODS = ("get", "post", "put", "patch", "delete")
_MOST_NAMED = 10


def beyond_health(server: Server) -> list[Request]:
    return [each for each in server.traffic.requests if each.route != server.config.health.partition("?")[0]]


def check(server: Server) -> Check:
    sent = beyond_health(server)
    untested = [
        f"{method} {template}"
        for method, template in _declared_routes(server)
        if not any(each.method == method and _fits(each.route, template) for each in sent)
    ]
    more = f" and {len(untested) - _MOST_NAMED} more" if len(untested) > _MOST_NAMED else ""
    rest = f"\nNot tested: {', '.join(untested[:_MOST_NAMED])}{more}" if untested else ""
    if not sent:
        detail = f"No request was sent to $KILN_SERVE_URL but the health check, so no route is known to work{rest}"
        return Check(REQUESTS, "warned", f"{detail}\nFix: {_FIX}", fix=_FIX)
    working = {str(each) for each in sent if each.status < 500}
    if failing := {str(each): each.status for each in sent if str(each) not in working}:
        faults = [f"{route} gave only errors, such as {status}" for route, status in failing.items()]
        return Check(REQUESTS, "warned", list_faults(faults) + rest)
    routes = list(dict.fromkeys(str(each) for each in sent if each.method))
    return Check(REQUESTS, "passed", f"sent {', '.join(routes[:_MOST_NAMED]) or 'requests other than HTTP/1'}{rest}")


def _declared_routes(server: Server) -> list[tuple[str, str]]:
    """From the OpenAPI document, which FastAPI and the servers built on it have by default."""
    paths = None
    if server.config.health != TCP:
        with suppress(ServerError):
            paths = pick(Client(server.port, "", 5, server.host).get("/openapi.json"), "paths")
    return [
        (method.upper(), template)
        for template, methods in (paths.items() if isinstance(paths, dict) else ())
        for method in _METHODS
        if isinstance(methods, dict) and method in methods and template != server.config.health
    ]


def _fits(route: str, template: str) -> bool:
    return bool(re.fullmatch(".+".join(map(re.escape, re.split(r"\{[^}]*\}", template))), route))
