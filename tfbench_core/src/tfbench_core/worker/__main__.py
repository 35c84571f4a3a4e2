"""`python -m tfbench_core.worker REQUEST EVENTS`: run one trial and report how it ended."""

from __future__ import annotations

import faulthandler
import sys
from importlib import import_module
from pathlib import Path

from tfbench_core.contract.events import EventWriter
from tfbench_core.contract.forking import SERVE
from tfbench_core.contract.protocol import Request
from tfbench_core.isolation import links
from tfbench_core.worker import backend, failures, forked, host, secrets


def main() -> int:
    faulthandler.enable()
    request = Request.read(Path(sys.argv[1]))
    if sys.argv[2].startswith(SERVE):
        from tfbench_core.worker import fork_server

        fork_server.serve(request, int(sys.argv[2].removeprefix(SERVE)))
        request = Request.read(Path(sys.argv[1]))
    events = EventWriter(Path(sys.argv[2]), secrets.EventRedactor(request))
    del sys.argv[1:]  # a user's script may parse its arguments on import
    try:
        if request.scenario.allocator == "pool":
            host.keep_freed_memory()
        backend.choose(request)
        request = forked.adopt(request, events.emit)
        secrets.announce_new_variables()
        links.install()
        if request.code.is_script:
            request.code.owner.load().run(request, events)
        if request.code.runtime_owner:
            import_module("tfbench_core.workloads.latency.entry").run(request, events)
            return 0
        from tfbench_core.worker import trial

        trial.run(request, events)
    except BaseException as error:
        failures.report(error, events)
        return 1
    return 0


if __name__ == "__main__":
    failures.exit_now(main())
