"""The API's warm parent. Besides a worker's tasks, its children lay out bundles, which takes whole tensors."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from service.bundle import bundle_members
from workers.child import protocol, tasks, warm_parent


def _lay_out_bundle(request: protocol.Request, _: tasks.Send) -> dict[str, Any]:
    """Each member's name in the zip, with the file that holds it."""
    made = {name: Path(name).read_bytes() for name in protocol.RESULTS["compile"] if Path(name).exists()}
    scheme = made[protocol.MADE_SCHEME].decode() if protocol.MADE_SCHEME in made else None
    kmodel, report = made[protocol.KMODEL], json.loads(made[protocol.REPORT])
    members, files = bundle_members(kmodel, report, request.options, scheme, made.get(protocol.SAMPLE)), {}
    for number, (name, content) in enumerate(members.items()):
        files[name] = protocol.KMODEL if content is kmodel else f"member-{number}"
        if content is not kmodel:
            Path(files[name]).write_bytes(content.encode() if isinstance(content, str) else content)
    return files


if __name__ == "__main__":
    warm_parent.main(tasks.TASKS | {"bundle": _lay_out_bundle})
