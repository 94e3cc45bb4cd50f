"""One user's slow work does not hold up another's quick work."""

import socket
from contextlib import ExitStack

from tests.api_users import log_records, small_model, wait_for_death
from tests.servers import eventually

SETTINGS = {"workers": 2}


def test_large_jobs_leave_a_slot_for_a_small_one(ann, bob, gate):
    evaluation = ("long.bin", bytes(33 << 20))
    model = small_model()
    with gate.closed():
        large = [ann.submit(model, options={"samples_count": n}, evaluation=evaluation) for n in (1, 2)]
        gate.next_child()
        small = bob.submit(small_model())
        gate.next_child()
        bob.post(small["links"]["cancel"])
        small = ann.submit(small_model())
        gate.next_child()
        assert [ann.read(job)["status"] for job in (*large, small)] == ["running", "queued", "running"]
        assert ann.read(large[1])["queue_place"] == 1
        for job in large[::-1]:
            ann.delete(job["links"]["self"])


def test_slow_inspections_leave_a_slot_for_another_user_and_stop_when_their_client_hangs_up(server, ann, bob, gate):
    def abandoned():
        return [x for x in log_records(server, "Request") if (x.get("user"), x["status"]) == (ann.name, 400)]

    upload = ann.build_request("POST", "/v1/models", files={"model": ("m.onnx", b"gated")})
    head = "".join(f"{name}: {value}\r\n" for name, value in upload.headers.items())
    with gate.closed():
        with ExitStack() as connections:
            for _ in range(10):
                connection = connections.enter_context(socket.create_connection(("127.0.0.1", server.port)))
                connection.sendall(f"POST /v1/models HTTP/1.1\r\n{head}\r\n".encode() + upload.read())
            children = gate.next_child(), gate.next_child()
            assert bob.post("/v1/models", files={"model": small_model()}).status_code == 201
        for child in children:
            wait_for_death(child)
        eventually(lambda: len(abandoned()) == 10, "all ten to be dropped")
        assert ann.post("/v1/models", files={"model": small_model()}).status_code == 201
