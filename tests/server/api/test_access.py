"""Who may call what, and what a call may hold."""

import asyncio
import hashlib
import http.client
import json
import re
import subprocess

import httpx
import pytest
from openapi_spec_validator import validate

from nxlab.client import Client, LabError
from nxlab.limits import MAX_FILE_BYTES, MAX_JSON_BYTES, MIB
from nxlab.server.api import gate
from nxlab.store import schema, tokens
from nxlab.store.database import Database
from support.lab import LabFolder
from support.needs import program
from support.routes import every_route
from support.virtual import wait_until

# Any other GET is for viewers, and any other method for admins.
LEAST_ROLES = {
    "GET /api/v1/audit": "admin",
    "GET /api/v1/tokens": "admin",
    **dict.fromkeys(
        (
            "GET /api/v1/jobs/{job}/bundle",
            "GET /api/v1/jobs/{job}/files",
            "GET /api/v1/jobs/{job}/files/{path:path}",
            "GET /api/v1/jobs/{job}/frames/{attempt}/{output}/{track}/{number}.png",
            "GET /api/v1/runners/{name}/file",
            "POST /actions/incidents/{incident}/accept",
            "POST /actions/incidents/{incident}/dismiss",
            "POST /actions/jobs/{job}/cancel",
            "POST /actions/jobs/{job}/compare",
            "POST /actions/jobs/{job}/rerun",
            "POST /actions/regressions/{regression}/accept",
            "POST /actions/regressions/{regression}/dismiss",
            "POST /api/v1/analyses",
            "POST /api/v1/blobs",
            "POST /api/v1/blobs/missing",
            "PUT /api/v1/blobs/{sha256}",
            "POST /api/v1/inspections",
            "DELETE /api/v1/inspections/{key}",
            "POST /api/v1/inspections/{key}/requests",
            "POST /api/v1/jobs",
            "POST /api/v1/jobs/{job}/cancel",
            "POST /api/v1/jobs/{job}/rerun",
            "POST /api/v1/published/{reference}/protect",
            "POST /api/v1/published/{reference}/unprotect",
            "POST /api/v1/incidents/{incident}/accept",
            "POST /api/v1/incidents/{incident}/dismiss",
            "POST /api/v1/regressions/{regression}/accept",
            "POST /api/v1/regressions/{regression}/dismiss",
            "POST /api/v1/reservations",
            "DELETE /api/v1/reservations/{reservation}",
            "POST /api/v1/suites",
            "DELETE /api/v1/suites/{name}",
            "POST /api/v1/suites/{name}/cancel",
            "POST /api/v1/suites/{name}/nights",
            "POST /api/v1/sweeps",
            "POST /api/v1/virtual",
        ),
        "submitter",
    ),
}
ROLES = ["viewer", "submitter", "admin"]


def call(lab, route, token=None, **more):
    method, path = route.split(" ")
    more.setdefault("headers", {"Authorization": f"Bearer {token}"} if token else {})
    url = lab.url + re.sub(r"\{.*?\}", "x", path)
    with httpx.Client(verify=False, trust_env=False, timeout=120) as client:
        return client.request(method, url, **more)


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


def test_every_route_but_health_needs_a_token_of_its_role(served):
    routes = every_route()
    assert set(LEAST_ROLES) <= set(routes) and "GET /metrics" in routes
    assert call(served, "GET /api/v1/health").status_code == 200
    for route in set(routes) - {"GET /api/v1/health"}:
        reads = route.startswith(("GET ", "HEAD "))
        least = LEAST_ROLES.get(route, "viewer" if reads else "admin")
        body = {} if reads else {"json": {"no-such-key": 1}}
        for token in (None, "nx_made-up"):
            assert call(served, route, token, **body).status_code == 401, route
        for weaker in ROLES[: ROLES.index(least)]:
            assert call(served, route, served.tokens[weaker], **body).status_code == 403, (route, weaker)
        # A browser would send these credentials on behalf of any other site.
        if not reads:
            assert call(served, route, auth=("", served.tokens["admin"]), **body).status_code == 401, route
            forged = call(served, route, auth=("", served.tokens["admin"]), data={"key": "guessed"})
            assert forged.status_code == (403 if " /actions/" in route else 401), route
        if route != "POST /api/v1/lab/stop":
            status = call(served, route, served.tokens[least], **body).status_code
            assert status not in (401, 403, 500), route
    assert code_of(call(served, "GET /no/such/page")) == (401, "unauthenticated")


def test_a_token_is_stored_hashed_and_stops_working_when_revoked(served):
    token = served.json("token", "create", "ci", "--role", "viewer")["token"]
    remote = {"NXLAB_URL": served.url, "NXLAB_TOKEN": token}
    assert served.json("jobs", **remote)["jobs"] == []
    stored = b"".join(path.read_bytes() for path in served.home.rglob("*") if path.is_file())
    assert token.encode() not in stored and hashlib.sha256(token.encode()).hexdigest().encode() in stored
    served.client.revoke_token("ci")
    assert "revoked" in served.run("jobs", code=2, **remote).stderr


def test_it_listens_on_loopback_and_refuses_a_port_or_a_home_in_use(served):
    assert f"at {served.url}" in served.log()
    assert "Choose another" in served.run("serve", "--port", served.url.rpartition(":")[2], code=2).stderr
    assert "Several workers need PostgreSQL" in served.run("serve", "--port", 0, code=2).stderr


def test_tls(tmp_path):
    with LabFolder(tmp_path, '[server]\ntls_certificate = "lab.pem"\ntls_key = "lab.key"\n') as lab:
        assert "server.tls_certificate" in lab.run("serve", "--port", 0, code=2).stderr
        request = "req -x509 -newkey ed25519 -nodes -keyout lab.key -out lab.pem -subj /CN=lab"
        names = ["-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([program("openssl"), *request.split(), *names], cwd=tmp_path, check=True, timeout=60)
        remote = {
            "NXLAB_URL": lab.serve(scheme="https"),
            "NXLAB_TOKEN": lab.client.create_token("me")["token"],
        }
        assert lab.json("jobs", **remote, SSL_CERT_FILE=str(tmp_path / "lab.pem"))["jobs"] == []
        assert "not trusted" in lab.run("jobs", code=2, **remote).stderr


def test_the_openapi_document_is_valid_and_describes_refusals(served):
    document = call(served, "GET /api/v1/openapi.json", served.tokens["viewer"]).json()
    validate(document)
    operations = {
        f"{m.upper()} {path}": one for path, each in document["paths"].items() for m, one in each.items()
    }
    assert "POST /api/v1/jobs" in operations
    for route, operation in operations.items():
        assert operation["responses"]["default"]["content"]["application/json"]["schema"]["$ref"].endswith(
            "/Refusal"
        )
        assert "422" not in operation["responses"]
        assert ("security" in operation) == (route != "GET /api/v1/health"), route
    refusal = call(served, "POST /api/v1/jobs", served.tokens["submitter"], json={}).json()
    schemas = document["components"]["schemas"]
    assert set(refusal) == set(schemas["Refusal"]["required"])
    assert set(refusal["error"]) == set(schemas["Error"]["required"])


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"{", "JSON"),
        (b"\xff\xfe\x00", ""),
        (b"[" * 100_000, ""),
        (b'{"name": "a", "rank": 1}', "no such key"),
        (b'{"name": "a\\u0000b"}', "NUL"),
        (b'{"name": "a\\ud800"}', "name"),
    ],
    ids=["cut", "binary", "deep", "unknown-key", "nul", "surrogate"],
)
def test_a_bad_body_is_the_callers_fault(served, content, said):
    headers = {"Authorization": f"Bearer {served.tokens['admin']}", "Content-Type": "application/json"}
    response = call(served, "POST /api/v1/tokens", headers=headers, content=content)
    assert code_of(response) == (400, "bad-input") and said in response.text


def begin(lab, method, path, length):
    link = http.client.HTTPConnection(lab.url.removeprefix("http://"), timeout=120)
    link.putrequest(method, path)
    link.putheader("Authorization", f"Bearer {lab.tokens['submitter']}")
    link.putheader("Content-Length", str(length))
    link.endheaders()
    return link


def test_a_request_over_its_limit_is_refused_unread(served):
    for method, path, limit in ("POST", "jobs", MAX_JSON_BYTES), ("PUT", f"blobs/{'0' * 64}", MAX_FILE_BYTES):
        response = begin(served, method, f"/api/v1/{path}", limit + 1).getresponse()
        assert (response.status, json.load(response)["error"]["code"]) == (413, "too-large")
    unannounced = (b" " * MIB for _ in range(MAX_JSON_BYTES // MIB + 1))
    response = call(served, "POST /api/v1/jobs", served.tokens["submitter"], content=unannounced)
    assert code_of(response) == (413, "too-large")


def test_an_upload_streams_to_disk_and_appears_whole_or_not_at_all(served):
    content, artifacts = bytes(range(256)) * 16_384, served.home / "artifacts"
    path = f"/api/v1/blobs/{hashlib.sha256(content).hexdigest()}"
    link = begin(served, "PUT", path, len(content))
    link.send(content[: 2 * MIB])
    wait_until(lambda: any(part.stat().st_size > MIB for part in (artifacts / "scratch").iterdir()))
    link.close()
    wait_until(lambda: not any((artifacts / "scratch").iterdir()))
    token = served.tokens["submitter"]
    assert code_of(call(served, f"PUT {path}", token, content=content[1:])) == (400, "hash-mismatch")
    assert not list(artifacts.glob(f"blobs/*/{path[-64:]}"))
    assert call(served, f"PUT {path}", token, content=content).status_code == 200
    assert next(artifacts.glob(f"blobs/*/{path[-64:]}")).read_bytes() == content


def test_a_file_that_the_lab_has_is_not_sent_again(served, tiny):
    def stored():
        return {path: path.stat().st_ino for path in served.home.glob("artifacts/blobs/*/*")}

    with Client(served.url, served.tokens["submitter"]) as client:
        before = stored()
        client.subject(tiny)
        first = stored()
        client.subject(tiny)
    assert len(first) > len(before) and stored() == first  # an upload would have replaced the file


@pytest.mark.parametrize(
    "name", ["../outside", "a/../../outside", "{tmp}/outside", "..\\outside", "C:outside"]
)
def test_a_users_file_name_cannot_leave_its_folder(served, tiny, tmp_path, name):
    name, token = name.format(tmp=tmp_path), served.tokens["submitter"]
    with Client(served.url, token) as client:
        subject = client.subject(tiny)
        files = subject["upload"]["files"]
        files[name] = files["input.npy"]
        with pytest.raises(LabError, match="leaves") as refused:
            client.submit(subject, device="kind=virtual")
    assert refused.value.kind == "input"
    assert "leaves" in call(served, "POST /api/v1/analyses", token, json={"files": files}).text
    assert call(served, "PUT /api/v1/blobs/..%2F..%2Foutside", token, content=b"x").status_code in (400, 404)
    assert not [*served.home.rglob("outside"), *served.home.parent.glob("outside"), *tmp_path.iterdir()]


def test_each_token_has_a_rate_limit_of_its_own(tmp_path):
    database = Database(None, tmp_path / "lab.db")
    schema.upgrade(database)
    with database.write() as connection:
        busy, quiet = (tokens.create(connection, name, "viewer")[0] for name in ("busy", "quiet"))

    async def nothing(scope, receive, send):
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def ask():
        transport = httpx.ASGITransport(gate.Gate(nothing, database, burst=3, per_s=0.001))
        async with httpx.AsyncClient(transport=transport, base_url="http://lab") as client:
            return [
                await client.get("/", headers={"Authorization": f"Bearer {one}"})
                for one in [busy] * 4 + [quiet]
            ]

    answers = asyncio.run(ask())
    assert [answer.status_code for answer in answers] == [204, 204, 204, 429, 204]
    assert answers[3].headers["Retry-After"]
