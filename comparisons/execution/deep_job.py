"""Train a stack of deep runs: store each one's rows as they come, checkpoint, and examine its agent at the end."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch

from comparisons.checkpoint import load_checkpoint, load_episodes, save_checkpoint
from comparisons.execution.active_run import ActiveRun, WorkerSettings
from comparisons.execution.bridge_job import PlantScorer
from comparisons.execution.machine import describe_hardware
from comparisons.options import DeepExecutionOptions
from comparisons.run_spec import OfflineData, OnlineData
from comparisons.store.records import FINISHED, UNFINISHED, Status
from comparisons.store.run_directory import write_findings
from comparisons.tasks import EnvTask
from deep.diagnostics import collect_diagnostic_inputs, reconstruct_frames
from deep.envs import Episode
from deep.offline import OfflineTrainer
from deep.settings import AgentSettings
from deep.stack_trainer import StackTrainer
from deep.training import Evaluation, Failure, Metrics, Trainer, get_resume_key
from objectives.support.errors import InputError
from objectives.table import RECONSTRUCTION
from objectives.verdicts import run_diagnostics
from reports.data import group_by


def _load_state(run: ActiveRun) -> dict[str, Any] | None:
    """A checkpoint whose replay was dropped cannot be resumed."""
    state = load_checkpoint(run.directory.path)
    return state if state and "counts" in state else None


def group_resumable(runs: list[ActiveRun]) -> list[list[ActiveRun]]:
    """Return the groups of runs whose checkpoints are at one point."""

    def get_key(run: ActiveRun) -> Any:
        try:
            return (state := _load_state(run)) and get_resume_key(state)
        except InputError:  # it is reported when the run is trained, alone
            return run

    return list(group_by(runs, get_key).values())


class _RunWriter:
    """Stores one run of a trainer."""

    def __init__(self, run: ActiveRun, index: int, trainer: StackTrainer, scorer: PlantScorer | None) -> None:
        self.run, self._index, self._trainer, self._scorer = run, index, trainer, scorer
        self._directory, self._logs = run.directory, (run.directory.results, run.directory.training)
        self._unsaved_episodes: list[Episode] = []
        self.last_evaluation: Evaluation | None = None
        self.tensorboard: Any = None

    def rewind(self, state: dict[str, Any] | None) -> None:
        """Remove what was written after the checkpoint `state`."""
        device = self._trainer.device
        gpu = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
        self._directory.update(steps=self._trainer.steps, hardware=describe_hardware() + gpu)
        self._directory.diagnostics.unlink(missing_ok=True)
        for log, size in zip(self._logs, state["log_sizes"] if state else (0, 0), strict=True):
            log.truncate(size)
        if self._scorer:
            self._scorer.save_plant(self._directory.path)

    def write_event(self, event: Metrics | Evaluation) -> None:
        if isinstance(event, Evaluation):
            self.last_evaluation = event
            scores = (
                self._scorer.score(event.rollouts) if self._scorer else event.errors or {"return": event.mean_return}
            )
            counts = {} if self.run.spec.configuration.is_offline else {"decisions": event.decisions}
            values = scores | counts | {"seconds": event.seconds}
            self._directory.results.append((FINISHED, event.steps, name, value) for name, value in values.items())
            scalars = {f"evaluation/{name}": value for name, value in scores.items()}
        else:
            self._unsaved_episodes += [event.episode] if event.episode else []
            self._directory.training.append(
                (event.steps, event.updates, name, f"{mean:.6g}", f"{error:.3g}")
                for name, (mean, error) in event.values.items()
            )
            scalars = {name: mean for name, (mean, _) in event.values.items()}
        for name, value in scalars.items() if self.tensorboard else ():
            self.tensorboard.add_scalar(name, value, self._trainer.update_count)

    def save_checkpoint(self) -> None:
        state = self._trainer.state_dict(self._index) | {"log_sizes": [log.sync() for log in self._logs]}
        save_checkpoint(self._directory.path, state, self._unsaved_episodes)
        self._unsaved_episodes.clear()

    def write_diagnostics(self) -> None:
        assert self.last_evaluation
        trainer, rollouts, settings = self._trainer, self.last_evaluation.rollouts, self._trainer.settings
        rows = [row for row in self._directory.training.read() if row["metric"] == "loss/consistency"]
        rows = [row for row in rows if int(row["samples"]) > settings.pretrain_steps]
        means, errors = (np.array([float(row[name]) for row in rows]) for name in ("value", "standard_error"))
        findings = run_diagnostics(
            collect_diagnostic_inputs(trainer, self._index, rollouts, (means, errors) if rows else None)
        )
        if settings.obs == "pixels" and self.run.objective.has(RECONSTRUCTION):
            agent = trainer.get_agent(self._index)
            findings.arrays["frames"] = reconstruct_frames(agent, rollouts[0].episode, max(5, settings.unroll))
        if self._scorer:
            findings.arrays["actions"] = self._scorer.sample_actions(rollouts)
        write_findings(self._directory.diagnostics, findings)
        self._directory.results.append((FINISHED, trainer.steps, *metric) for metric in findings.metrics.items())
        self._directory.results.sync()


def train(runs: list[ActiveRun], worker: WorkerSettings) -> Iterator[tuple[ActiveRun, Status | Exception]]:
    """Yield each run as it ends, with its status or its error."""
    torch.set_flush_denormal(True)  # Adam's moments of idle weights decay into denormals, which are slow
    spec, options, states = runs[0].spec, worker.options, [state for run in runs if (state := _load_state(run))]
    assert isinstance(spec.task, EnvTask) and isinstance(spec.data, OnlineData | OfflineData)
    assert isinstance(options, DeepExecutionOptions)
    # A run that is already past the requested length ends where it stands.
    steps = max([spec.data.steps, *(state["counts"][name] for state in states for name in ("steps", "evaluated"))])
    task, settings = spec.task.load(), [run.spec.agent for run in runs if isinstance(run.spec.agent, AgentSettings)]
    with ExitStack() as contexts:
        objectives, seeds = [run.objective for run in runs], [run.spec.seed for run in runs]
        arguments = (task, objectives, settings, steps, seeds, worker.device, not options.no_accelerator)
        trainer: StackTrainer
        if isinstance(spec.data, OfflineData):
            trainer = OfflineTrainer(spec.data.dataset, *arguments, worker.env_worker_count)
        else:
            trainer = Trainer(*arguments, spec.data.evaluate_from, worker.env_worker_count)
        contexts.callback(trainer.close)
        if states:
            counts = states[0]["counts"]["episodes"]
            trainer.load_state_dicts(states, [load_episodes(run.directory.path, counts) for run in runs])
        scorer = PlantScorer(task(), trainer.spec) if spec.task.setting == "bridge" else None
        writers = {index: _RunWriter(run, index, trainer, scorer) for index, run in enumerate(runs)}
        for index, writer in writers.items():
            writer.rewind(states[index] if states else None)
            if options.tensorboard:
                writer.tensorboard = contexts.enter_context(closing(_open_tensorboard(writer.run, trainer)))
        del states
        stop_request, save_time = runs[0].stop_request, time.monotonic()
        while not (trainer.is_finished or stop_request.is_set()):
            for event in trainer.advance():
                if isinstance(event, Failure):
                    yield writers.pop(event.run).run, event.error
                else:
                    writers[event.run].write_event(event)
            for writer in writers.values():
                writer.run.report_progress(trainer.progress)
            if time.monotonic() - save_time > options.checkpoint_seconds:
                for writer in writers.values():
                    writer.save_checkpoint()
                save_time = time.monotonic()
        for writer in writers.values():
            writer.save_checkpoint()
        if trainer.is_finished:
            yield from _finish_runs(trainer, writers)
        else:
            yield from ((writer.run, UNFINISHED) for writer in writers.values())


def _finish_runs(
    trainer: StackTrainer, writers: dict[int, _RunWriter]
) -> Iterator[tuple[ActiveRun, Status | Exception]]:
    """What is written here is not in the checkpoint, so a longer run carries no trace of this end."""
    evaluations = [writer.last_evaluation for writer in writers.values()]
    if not all(evaluation and evaluation.steps == trainer.steps for evaluation in evaluations):
        for event in trainer.evaluate(trainer.steps):
            if isinstance(event, Failure):
                yield writers.pop(event.run).run, event.error
            elif trainer.steps % trainer.settings.eval_every:
                writers[event.run].write_event(event)
            elif isinstance(event, Evaluation):  # its rows were written before the checkpoint
                writers[event.run].last_evaluation = event
    for writer in writers.values():
        try:
            writer.write_diagnostics()
        except Exception as error:
            yield writer.run, error
        else:
            yield writer.run, FINISHED


def _open_tensorboard(run: ActiveRun, trainer: StackTrainer) -> Any:
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(run.directory.path / "tensorboard", purge_step=trainer.update_count + 1, flush_secs=10)
