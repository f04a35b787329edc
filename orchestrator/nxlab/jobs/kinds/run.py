"""`nxlab submit` makes timed launches, and then one that captures."""

from nxlab.jobs.kinds import launches, measurement, output_checks, run_checks, sustained
from nxlab.jobs.kinds.measurement import JudgedRun
from nxlab.jobs.kinds.session import Launched, Session


def launch(session: Session) -> tuple[list[Launched], list[Launched]]:
    """Returns the measured launches, and any that only check the outputs."""
    (side,), (workload,) = session.sides, session.workloads
    launches.find_warm_up(session)
    timed = [
        launches.timed(session, workload, f"launch-{n + 1}", first=n == 0)
        for n in range(session.plan["launches"])
    ]
    captured = (
        [launches.capturing(session, workload, "capture")] if launches.can_capture(session, workload) else []
    )
    launched = sustained.run(session, side.runner, timed + captured)
    return launched, output_checks.launch_first_iteration(session, 0, launched)


def judge(session: Session) -> JudgedRun:
    launched, checking = launch(session)
    result = measurement.measure(session, 0, launched)
    result = output_checks.revise_by_first_iteration(result, session.workloads[0], launched, checking)
    return JudgedRun(result, None, list(run_checks.of(session, 0, result, launched)))
