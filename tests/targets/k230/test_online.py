import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from compiler.ir.ops import make
from compiler.simulator import simulate
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.function import unmerged
from compiler.targets.k230.online_cost import Merger, merger
from compiler.targets.k230.online_cost.client import CostServer
from compiler.targets.k230.online_cost.online import OnlineCosts
from compiler.targets.k230.online_cost.standalone import detached, normal_data, standalone
from compiler.targets.k230.ops.conv import Conv
from compiler.targets.k230.ops.transpose import Transpose
from compiler.targets.k230.schedule.merge import CHAIN
from compiler.targets.k230.schedule.provider import Candidate
from tests.targets.k230.builds import build, faults
from tests.targets.k230.groupings import assert_each_work_runs_once_and_in_order, grouped, sizes
from tests.targets.k230.networks import case, conv, image, pool
from tests.targets.k230.servers import cost_server

ROOM = 1 << 20


@pytest.fixture(scope="module")
def estimator(tmp_path_factory):
    with cost_server(tmp_path_factory.mktemp("estimator")) as server:
        yield server


@contextmanager
def board(answer):
    """Stands in for a board. `answer` gets the request's number, from 0, and gives a status and a body."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.end_headers()

        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            status, text = answer(len(bodies) - 1)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", bodies
        finally:
            server.shutdown()


def chain(length=3):
    y = x = image(1, 8, 16, 16)
    for _ in range(length):
        y = conv(y, 8)
    return case([x], [y])


def test_a_server_is_online_while_it_runs_and_offline_after(tmp_path):
    with cost_server(tmp_path) as server:
        assert CostServer(server.url).is_online()
    assert not CostServer(server.url).is_online()
    merge = merger(server.url)
    assert build(chain(), merge).kmodel == build(chain()).kmodel
    assert merge.warnings == ["The cost server is offline, so layers were merged by analytic costs."]


def test_one_op_is_compiled_run_and_costed(estimator):
    x = image(1, 224, 224, 3)
    _, _, groups = grouped(case([x], [make("transpose", x, perm=(0, 3, 1, 2))]), unmerged)
    (group,) = map(detached, (group for group in groups if isinstance(group.works[0].layer, Transpose)))
    model = standalone(group, ROOM)
    (tensor,) = model.inputs
    data = np.frombuffer(normal_data(tensor), tensor.dtype).reshape(tensor.shape)
    assert abs(data.mean()) < 0.02 and abs(data.std() - 1) < 0.02
    assert np.allclose(simulate(model.kmodel, [[data]])[0][0], data.transpose(0, 3, 1, 2), atol=2e-3)
    costs = OnlineCosts(CostServer(estimator.url))
    (cycles,) = costs.cycles([Candidate(group, ROOM)])
    on_the_bus = 2 * data.nbytes / timing.DDR_BYTES_PER_CYCLE
    assert on_the_bus * 0.99 < cycles < 10 * on_the_bus
    assert costs.warnings == ["The cost server has no board: its times are estimates."]


def test_resnet18_keeps_its_twenty_convolutions(estimator):
    x = image(1, 3, 224, 224)
    y = pool(conv(x, 4, 7, 2), "max", 2)
    for stage, width in enumerate((4, 8, 16, 32)):  # a sixteenth of the channels
        for stride in 1 + bool(stage), 1:
            shortcut = conv(y, width, 1, stride, relu=False) if stride > 1 else y
            y = make("add", conv(conv(y, width, 3, stride), width, relu=False), shortcut)
            y = make("clamp", y, low=0.0, high=np.inf)
    merge = Merger(OnlineCosts(CostServer(estimator.url)), [CHAIN])
    _, works, groups = grouped(case([x], [y]), merge)
    assert merge.fired[CHAIN] > 20 and len(merge.warnings) == 1
    assert sum(isinstance(work.layer, Conv) for group in groups for work in group.works) == 20
    assert_each_work_runs_once_and_in_order(works, groups)


def test_a_diamond_is_extracted_without_a_cycle_and_with_equal_values(estimator):
    x = image(1, 56, 56, 3)
    p = pool(make("transpose", x, perm=(0, 3, 1, 2)), "max")
    merge = merger(estimator.url)
    built, works, groups = grouped(case([x], [make("add", p, pool(p, "mean"))]), merge)
    assert merge.fired["merge_diamond"]
    assert_each_work_runs_once_and_in_order(works, groups)
    assert faults([built]) == [""]


def test_online_costs_change_the_choice():
    assert max(sizes(grouped(chain(), merger(None))[2])) == 1
    # On this board a group takes 5 ms whatever it holds, so the fewest groups are best.
    with board(lambda number: (200, "5" if number else "0.1")) as (url, _):
        built, works, groups = grouped(chain(), merger(url))
    assert len(groups) < len(works)
    assert faults([built]) == [""]


def test_a_reply_counts_as_milliseconds_less_a_launch():
    group = detached(grouped(chain(), unmerged)[2][1])
    with board(lambda number: (200, ["0.5", "2.5\n"][number])) as (url, bodies):
        costs = OnlineCosts(CostServer(url))
        assert costs.cycles([Candidate(group, ROOM)] * 3) == [1_600_000] * 3
    assert len(bodies) == 2
    assert bodies[1].index(b'name="files"; filename="kmodel"') < bodies[1].index(b'name="files"; filename="input_1"')


@pytest.mark.parametrize("reply", [(200, "-1"), (500, "3"), (200, "nan"), (200, "1e300"), (200, "<html>" * 99)])
def test_a_failed_run_rules_out_its_merge_and_is_reported(reply):
    with board(lambda number: reply if number else (200, "0.1")) as (url, _):
        merge = merger(url)
        assert max(sizes(grouped(chain(), merge)[2])) == 1
    assert "could not time" in merge.warnings[0]


@pytest.mark.parametrize(("limits", "warning"), [((0.5, 60), "did not answer within 0.5 s"), ((60, 0.5), "used up")])
def test_a_slow_server_gives_way_to_analytic_costs(limits, warning):
    with board(lambda number: time.sleep(number) or (200, "0.1")) as (url, bodies):
        merge = Merger(OnlineCosts(CostServer(url, limits[0]), limits[1]))
        assert max(sizes(grouped(chain(), merge)[2])) == 1
    assert len(bodies) <= 2 and warning in merge.warnings[0] and url not in merge.warnings[0]
