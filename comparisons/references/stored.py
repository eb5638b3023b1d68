"""The runs that ship with latentbench, so that a single objective still has a baseline."""

from dataclasses import replace
from pathlib import Path

from comparisons.references.revisions import find_superseded_revisions
from comparisons.scoring import add_scores
from comparisons.store.migrations.format_2 import IMPLIED_SETTINGS
from comparisons.store.records import Configuration
from comparisons.store.result_set import ResultSet, read_result_set
from comparisons.store.run_directory import RunResult
from objectives.settings import LossSettings
from reports.data import DEFAULT_BASELINE, PARAMETER_PREFIX, group_by

DIRECTORY = Path(__file__).parent / "runs"


def _is_comparable(reference: Configuration, other: Configuration) -> bool:
    """Whether they have the same task and agent, and the same value of every setting that both have."""
    settings, other_settings = {**IMPLIED_SETTINGS, **reference.settings}, {**IMPLIED_SETTINGS, **other.settings}
    names = settings.keys() ^ other_settings.keys()
    unshared = {name for name in names if not name.startswith(PARAMETER_PREFIX)} - set(vars(LossSettings()))
    values_agree = all(other_settings.get(name, value) == value for name, value in settings.items())
    names_agree = (reference.setting, reference.task, reference.method) == (other.setting, other.task, other.method)
    is_superseded = any(map(find_superseded_revisions, (reference, other)))
    return names_agree and values_agree and not (unshared or is_superseded)


def _truncate_run(run: RunResult, steps: int) -> RunResult:
    """Return the run as it stood after `steps`, without what was measured only at its end."""
    if steps == run.record.steps:
        return run
    rows, training = [row for row in run.rows if row.samples <= steps], [p for p in run.training if p.samples < steps]
    return RunResult(replace(run.record, steps=steps), rows, training, None)


def add_reference_baseline(result_set: ResultSet) -> ResultSet:
    """Add our `consistency` runs on each task where the study has one objective only, under their settings."""
    current = result_set.drop_outdated()
    on_dmc = (c for c in current.configurations.values() if c.setting == "dmc" and c.comparison in ("dmc", ""))
    by_task = group_by(on_dmc, lambda configuration: configuration.task).values()
    candidates = [entry for group in by_task if len({entry.objective for entry in group}) == 1 for entry in group]
    candidates = [entry for entry in candidates if entry.objective != DEFAULT_BASELINE]
    if result_set.baseline or not candidates:
        return result_set
    shipped, runs_by_name = read_result_set(DIRECTORY), current.group_runs()
    configurations, runs = dict(result_set.configurations), dict(result_set.runs)
    for name, reference_runs in shipped.group_runs().items():
        reference = shipped.configurations[name]
        for candidate in (entry for entry in candidates if _is_comparable(reference, entry)):
            steps = max((run.record.steps for run in runs_by_name.get(candidate.name, ())), default=-1)
            if all(any(row[1:3] == (steps, "return") for row in run.rows) for run in reference_runs):
                commit = reference_runs[0].record.versions.get("commit", "an earlier release")
                revision = reference.revisions["learner tdmpc"]
                origin = f"Stored with latentbench: revision {revision} of the agent, run at commit {commit}."
                configurations[name] = replace(
                    reference, origin=origin, baselines=candidate.baselines, target=candidate.target
                )
                runs |= {run.record.key: _truncate_run(run, steps) for run in reference_runs}
    return add_scores(replace(result_set, configurations=configurations, runs=runs))
