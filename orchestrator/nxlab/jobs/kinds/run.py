"""`nxlab submit`: timed launches, then one that captures."""

from nxlab.jobs.kinds import launches, measurement
from nxlab.jobs.kinds.measurement import Outcome
from nxlab.jobs.kinds.session import Launched, Session


def launch(session: Session) -> list[Launched]:
    (side,), (workload,) = session.sides, session.workloads
    timed = [
        launches.timed(session, workload, f"launch-{n + 1}", first=n == 0)
        for n in range(session.plan["launches"])
    ]
    captured = (
        [launches.capturing(session, workload, "capture")] if launches.can_capture(session, workload) else []
    )
    return session.run(side.runner, timed + captured)


def judge(session: Session) -> Outcome:
    result = measurement.measure(session, 0, launch(session))
    return Outcome(result, None, measurement.failure(result, session.options))
