"""Compiles a network with a given merger, and keeps what it chose."""

from tests.targets.k230.builds import build


def grouped(network, merge):
    """The build, its works and their groups."""
    seen = []

    def recording(works):
        seen.append((works, merge(works)))
        return seen[-1][1]

    return build(network, recording), *seen[-1]


def sizes(groups):
    return [len(group.works) for group in groups]


def assert_each_work_runs_once_and_in_order(works, groups):
    ran = [work for group in groups for work in group.works]
    assert sorted(map(works.index, ran)) == list(range(len(works)))
    for position, work in enumerate(ran):
        read = {view.buffer for view in work.sources}
        writers = [other for other in works[: works.index(work)] if other.target.buffer in read]
        assert all(writer in ran[:position] for writer in writers)
