"""Run one of the papers' analyses on a finished study, or go on with it."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from infotune.cluster.connection import reach
from infotune.errors import UsageError
from infotune.reports.data.summary import Report
from infotune.reports.writing import write_own_report
from infotune.search.console.plan import analysis_text, tell
from infotune.search.console.progress import ProbeProgress
from infotune.search.driver.lifecycle import Work, attended, run_on_workers
from infotune.search.driver.open_study import note_driver, reopen, tracking_uri_of
from infotune.search.execution.analysis_dispatcher import ProbeTickets
from infotune.search.planning.analysis import (
    check_flags,
    load_targets,
    plan_probes,
    with_tokens_for,
)
from infotune.search.planning.reload import prepare_again
from infotune.search.request import Inquiry
from infotune.study.analysis_runs import Probe
from infotune.study.folder import Study, weights_name
from infotune.study.runs import DIVERGED


def analyze_study(request: Inquiry) -> tuple[Study, Report, list[Probe]] | None:
    """The study, its report with the analysis, and the probes asked for. None for a dry run."""
    check_flags(request)
    with ExitStack() as stack:
        study, claim = reopen(request, stack)
        if study.manifest.status not in ("completed", "failed"):
            raise UsageError(
                f"{study.path} is not finished, so its settings may still change. "
                "Run `infotune resume` on it first."
            )
        tracking_uri = tracking_uri_of(study, request.tracking_uri)
        cluster = stack.enter_context(reach(request.address, tell))
        cluster.check(claim.storage)
        targets = load_targets(study, request, tell)
        prepared = prepare_again(study, study.plan, request, cluster.nodes(), tell)
        stored = set(claim.storage.names("weights") if claim.storage else [])
        with_weights = [
            run
            for run in study.runs.values()
            if weights_name(run) in stored or study.weights_file(run).is_file()
        ]
        planned = plan_probes(study, prepared, request, targets, with_weights, tell)
        for each in planned:
            each.probe = _on_record(study, each.probe)
        left = [each for each in planned if not each.probe.ended]
        prepared = with_tokens_for(left, prepared, tell)
        probes, resources = [each.probe for each in planned], prepared.plan.resources
        text = analysis_text(request.analysis, study, probes, resources)
        print(text, file=sys.stdout if request.dry_run else sys.stderr)
        if request.dry_run:
            return None

        note_driver(study, request.command, tracking_uri, claim.storage)
        _record(study, request.analysis, probes)
        progress_on = partial(ProbeProgress, study, probes, resources.concurrency)
        with attended(study, claim, tracking_uri, progress_on, request.command) as audience:
            audience.keeper.start()
            if left:
                tickets_for = partial(ProbeTickets, study, prepared, left, audience)
                run_on_workers(
                    study, Work(prepared, cluster, request), claim, audience, tickets_for
                )
            audience.progress.doing("writing the report")
            audience.keeper.collect_weights()
            audience.report = report = write_own_report(study)
        return study, report, probes


def _on_record(study: Study, fresh: Probe) -> Probe:
    """What is already done of it. A failure is tried again, unless a second try would repeat it."""
    earlier = study.probes.get(fresh.key)
    if earlier is None or earlier.fingerprint != fresh.fingerprint:
        return fresh
    if earlier.status == "failed" and not earlier.reason.startswith(DIVERGED):
        return fresh
    return earlier


def _record(study: Study, analysis: str, probes: Sequence[Probe]) -> None:
    """All go on the record at once, so that a report can say what is missing."""
    asked = {probe.key: probe for probe in probes}
    inputs = {(probe.task, probe.variant): probe.inputs for probe in asked.values()}
    replaced = 0
    for earlier in [probe for probe in study.probes.values() if probe.analysis == analysis]:
        seed = study.runs.get(earlier.seed_key)
        outdated = seed is None or seed.fingerprint != earlier.basis
        outdated |= inputs.get((earlier.task, earlier.variant), earlier.inputs) != earlier.inputs
        if earlier.status == "waiting" and asked.get(earlier.key) is not earlier:
            study.forget(earlier)
        elif outdated:
            study.supersede(earlier)
            replaced += 1
    if replaced:
        tell(
            f"{replaced} earlier measurement(s) had other rows, levels or settings, "
            f"and move to {study.path / 'superseded'}."
        )
    for probe in asked.values():
        if probe.status == "running":  # when its driver was killed
            probe.status = "interrupted"
        if not probe.ended:
            study.save(probe)
