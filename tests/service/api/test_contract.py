"""Who may call what, and that every reply is as the schema says."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from service.api.accounts.tokens import list_tokens, revoke_token
from tests.api_users import User, problem, sample, small_model
from tests.servers import PATIENCE

SETTINGS = {"cors_origins": "https://tool.example", "max_requests_per_minute": 1_000_000}
OPEN_ROUTES = {"/healthz", "/readyz", "/metrics"}


def operations(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    return [(method, path) for path, methods in paths.items() for method in methods]


def ids_of(user, job):
    return {
        "job_id": job["id"],
        "model_id": job["model_id"],
        "name": user.get(job["links"]["dumps"]).json()["items"][0]["name"],
    }


def test_every_route_refuses_no_token_a_wrong_one_and_another_users(server, ann, bob):
    job = ann.compile(small_model(), [("a.npy", sample())])
    ids = ids_of(ann, job)
    assert len(operations(server)) >= 22
    for method, template in operations(server):
        path = template.format(**ids)
        if template in OPEN_ROUTES:
            reply = server.http.request(method, path)
            assert reply.status_code == 200 and ann.name not in reply.text
            continue
        for headers in ({}, {"Authorization": "Bearer kpf_wrong"}, {"Authorization": f"Basic {ann.token}"}):
            reply = server.http.request(method, path, headers=headers)
            problem(reply, 401)
            assert reply.headers["www-authenticate"] == "Bearer"
        reply = bob.request(method, path)
        if path == template:
            assert job["id"] not in reply.text and job["model_id"] not in reply.text
        else:
            problem(reply, 404)
            assert method != "get" or ann.get(path).status_code == 200
    problem(bob.offer(model_id=job["model_id"]), 404)
    for field in ("calibration_from", "quant_scheme_from"):
        problem(bob.offer(small_model(), **{field: job["id"]}), 404)
    assert ann.read(job) == job


def test_an_admin_sees_and_removes_everyones(server, ann):
    job = ann.compile(small_model())
    with User(server, admin=True) as admin:
        assert job in admin.get("/v1/jobs").json()["items"]
        assert admin.get(job["links"]["model"]).json()["owner"] == ann.name
        assert admin.delete(job["links"]["self"]).status_code == 204


def test_a_revoked_token_stops_at_once_and_a_new_one_finds_the_old_jobs(server, ann):
    job = ann.compile(small_model())
    with server.settings_in_force():
        revoke_token(ann.name)
        assert ann.name not in [token.name for token in list_tokens()]
    assert "revoked" in problem(ann.get("/v1/jobs"), 401)
    ann.headers["Authorization"] = f"Bearer {server.create_token(ann.name)}"
    assert ann.read(job) == job


def test_revoking_a_token_ends_its_event_streams_and_waits(server, ann, gate):
    with gate.closed(), ThreadPoolExecutor() as pool:
        job = ann.submit(small_model())
        gate.next_child()
        waiting = pool.submit(ann.get, job["links"]["self"], params={"wait": PATIENCE})
        with ann.stream("GET", job["links"]["events"]) as stream:
            lines = stream.iter_lines()
            assert any('"running"' in line for line in lines)
            with server.settings_in_force():
                revoke_token(ann.name)
            assert not any('"succeeded"' in line for line in lines)
        assert "revoked" in problem(waiting.result(), 401)


def test_cors_admits_only_the_named_origin_and_covers_errors(server):
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,idempotency-key",
    }
    for origin, status in (("https://tool.example", 200), ("https://other.example", 400)):
        assert server.http.options("/v1/jobs", headers=asking | {"Origin": origin}).status_code == status
    refused = server.http.get("/v1/jobs/0", headers={"Origin": "https://tool.example"})
    assert refused.headers["access-control-allow-origin"] == "https://tool.example"
    assert "Retry-After" in refused.headers["access-control-expose-headers"]


def test_the_page_is_served_under_a_strict_policy_and_unknown_paths_are_problems(server):
    page = server.http.get("/")
    assert page.text.lower().startswith("<!doctype html>")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "http" not in policy and "unsafe" not in policy
    for path in ("/v1/nothing", "/%2e%2e/app.py"):
        problem(server.http.get(path), 404)
    assert server.http.put("/v1/jobs").headers["allow"] == "POST, GET"


def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_schema(server, ann, tmp_path):
    pytest.importorskip("schemathesis")
    job = ann.compile(small_model(), [("a.npy", sample())])
    # Real ids for what only reads, so that successful replies are checked too.
    known = ", ".join(f'{name} = "{value}"' for name, value in ids_of(ann, job).items())
    (tmp_path / "schemathesis.toml").write_text(f'[[operations]]\ninclude-method = "GET"\nparameters = {{ {known} }}\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    command += [f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {ann.token}", "--checks", checks]
    command += ["--phases", "coverage,fuzzing", "--max-examples", "8", "--seed", "1", "--suppress-health-check", "all"]
    command += ["--request-timeout", str(PATIENCE), "--no-color"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=4 * PATIENCE)
    assert run.returncode == 0, run.stdout + run.stderr
