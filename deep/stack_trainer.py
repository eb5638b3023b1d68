"""What online and offline training share: a stack's runs, their updates, failures, evaluations and checkpoints."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from deep.agent import Agent, find_device
from deep.data.replay import PrioritisedReplay
from deep.envs import EnvPool, EnvSpec, Episode
from deep.events import Event, Failure, Metrics
from deep.noise import NoiseSource
from deep.run_state import RunState, draw_seed
from deep.settings import AgentSettings, load_stored_settings
from deep.tdmpc.learner import Learner
from objectives.stack_key import get_stack_key
from objectives.support.errors import InputError, StackingError
from objectives.table import Objective

UPDATE_BLOCK_SIZE = 25
"""Updates whose metrics are read from the device together."""


@dataclass
class Counts:
    """The progress that all runs of a stack share."""

    steps: int = 0
    """Environment steps, or on a dataset, updates."""
    episodes: int = 0
    pretraining_episodes: int = 0
    episodes_before_transfer: int = 0
    """0 until the reward has moved."""
    pending_update_count: int = 0
    """Updates still to make before the next episode."""
    evaluated: int = -1
    """The step count of the last scheduled evaluation."""


class StackTrainer[Replay: PrioritisedReplay](ABC):
    """Trains a stack of runs in step. A subclass supplies each run's data, and decides what happens next.

    Attributes:
        envs: None where there is no environment to act in.
    """

    envs: EnvPool | None
    spec: EnvSpec

    def __init__(
        self,
        objective: Objective | Sequence[Objective],
        settings: AgentSettings | Sequence[AgentSettings],
        steps: int,
        seed: int | Sequence[int],
        device: str,
        evaluate_from: int,
    ) -> None:
        self._definitions = _broadcast_runs(seed, objective, settings)
        self.objective: Objective = self._definitions[0][1]
        self.settings: AgentSettings = self._definitions[0][2]
        if len({get_stack_key(*definition[1:]) for definition in self._definitions}) > 1:
            raise StackingError("they differ in more than their seeds and loss weights")
        self.steps, self.device, self.counts, self.is_finished = steps, find_device(device), Counts(), False
        self._evaluate_from = evaluate_from

    def _create_runs(self, create_replay: Callable[[], Replay], accelerate: bool) -> None:
        """Call it once `envs` and `spec` are set."""
        self.runs = [
            RunState(index, seed, objective, settings, self.spec, create_replay(), self.device, accelerate)
            for index, (seed, objective, settings) in enumerate(self._definitions)
        ]
        self._active = list(self.runs)
        self.learner = Learner(self.spec, self.device, accelerate)

    @property
    @abstractmethod
    def progress(self) -> float:
        """From 0 to 1, by updates, which take most of the time."""

    @abstractmethod
    def _make_next_step(self) -> Sequence[Event]: ...

    @abstractmethod
    def _evaluate_now(self, steps: int) -> Sequence[Event]: ...

    @abstractmethod
    def _restore_data(self, run: RunState[Replay], episodes: Iterable[Episode]) -> None:
        """Bring the run's data and environment to where they were at its checkpoint."""

    @property
    def agent(self) -> Agent:
        """The first run's."""
        return self.get_agent(0)

    @property
    def active_runs(self) -> list[int]:
        """The indices of the runs that have not failed."""
        return [run.index for run in self._active]

    @property
    def update_count(self) -> int:
        return self.learner.update_count

    def get_agent(self, run: int) -> Agent:
        return self.runs[run].agent

    def run(self) -> Iterator[Event]:
        """Yield the events of `advance` to the end. The failure of a stack's only run is raised."""
        while not self.is_finished:
            for event in self.advance():
                if isinstance(event, Failure) and len(self.runs) == 1:
                    raise event.error
                yield event

    def advance(self) -> list[Event]:
        """Make a block of updates, a scheduled evaluation or an episode. `state_dict` can be resumed after any call.

        An episode that the budget cuts short is not learned from, so a longer run continues exactly from here.
        """
        return self._remove_failed_runs(self._make_next_step)

    def evaluate(self, steps: int) -> list[Event]:
        """Return an `Evaluation` or a `Failure` for each active run."""
        return self._remove_failed_runs(partial(self._evaluate_now, steps))

    def state_dict(self, run: int = 0) -> dict[str, Any]:
        """Return a copy on the CPU of everything but the episodes, which never change once they are reported."""
        state, counts = self.runs[run], asdict(self.counts)
        counts |= {"owed": counts.pop("pending_update_count"), "seconds": state.seconds}
        tensors = {
            "learner": state.learner.state_dict() | {"updates": self.update_count},
            "priorities": state.replay.masses,
        }
        copies = tree_map_only(torch.Tensor, lambda tensor: tensor.to("cpu", copy=True), tensors)
        return {"agent": state.agent.state_dict(), "counts": counts, **copies}

    def load_state_dicts(self, states: Sequence[dict[str, Any]], episodes: Sequence[Iterable[Episode]]) -> None:
        """Resume each run from its state, and from all the episodes that it had reported up to that state."""
        if len(set(map(get_resume_key, states))) > 1:
            raise StackingError("their checkpoints are at different points")
        counts = dict(states[0]["counts"])
        del counts["seconds"]
        self.counts = Counts(pending_update_count=counts.pop("owed"), **counts)
        self.learner.update_count = states[0]["learner"]["updates"]
        for run, state, stored_episodes in zip(self.runs, states, episodes, strict=True):
            trained_settings = load_stored_settings(state["agent"]["settings"])
            for name in ("activation", "sharp_heads", "compress_beyond", "latent_norm"):
                if (value := getattr(trained_settings, name)) != getattr(self.settings, name):
                    raise InputError(f"These weights were trained with `{name}={value}`, and must go on with it.")
            run.learner.load_state_dict(state["learner"], state["agent"]["model"])
            run.agent.decision_count, run.seconds = state["agent"]["decisions"], state["counts"]["seconds"]
            run.agent.env_state = state["agent"].get("env_state", run.agent.env_state)
            self._restore_data(run, stored_episodes)
            run.replay.set_masses(state["priorities"])

    def close(self) -> None:
        if self.envs:
            self.envs.close()

    def _remove_failed_runs(self, make_step: Callable[[], Sequence[Event]]) -> list[Event]:
        """Return the events of a step, up to each run's first failure."""
        try:
            events = make_step() if self._active else []
        except Exception as error:
            if len(self._active) > 1 and not isinstance(error, StackingError):  # each run alone will show whose it is
                error = StackingError(f"one of them raised {type(error).__name__}: {error}")
            events = [Failure(index, error) for index in self.active_runs]
        reported, failed = [], set()
        for event in events:
            if event.run not in failed:
                reported.append(event)
            if isinstance(event, Failure):
                failed.add(event.run)
        self._active = [run for run in self._active if run.index not in failed]
        self.is_finished |= not self._active
        return reported

    def _list_evaluation_steps(self, before: int) -> range:
        interval = self.settings.eval_every
        first = max(self.counts.evaluated + 1, self._evaluate_from)
        return range(math.ceil(first / interval) * interval, min(before, self.steps + 1), interval)

    def _update_block(self, pretraining: bool = False, first_offset: int = 0) -> Iterator[list[Event]]:
        """Yield an empty list after each pending update of a block, and then the block's events.

        `first_offset` continues a block that has already made so many updates, with the same random numbers.
        """
        runs, first_update = self._active, self.update_count + 1
        seeds = [draw_seed(run.create_rng("updates", self.update_count - first_offset)) for run in runs]
        states, sources, noise = (
            [run.learner for run in runs],
            [run.replay for run in runs],
            NoiseSource(seeds, self.device, first_offset),
        )
        history = []
        for offset in range(first_offset, min(UPDATE_BLOCK_SIZE, first_offset + self.counts.pending_update_count)):
            with self._measure_time():
                update_seeds = [seed + offset for seed in seeds]
                metrics = self.learner.update(states, sources, noise, update_seeds, pretraining)
                history.append(torch.stack(list(metrics.values()), dim=1))
            self.counts.pending_update_count -= 1
            yield []
        with self._measure_time():
            values_by_run = torch.stack(history, dim=1).cpu().numpy()
        events: list[Event] = []
        for run, values in zip(runs, values_by_run, strict=True):
            if len(invalid := np.argwhere(~np.isfinite(values))):
                row, column = invalid[0]
                message = f"{list(metrics)[column]} became {values[row, column]} at update {first_update + row}."
                events.append(Failure(run.index, FloatingPointError(message)))
            else:
                summaries = zip(values.mean(0).tolist(), (values.std(0) / len(values) ** 0.5).tolist(), strict=True)
                summary_by_name = dict(zip(metrics, summaries, strict=True))
                events.append(Metrics(run.index, self.counts.steps, self.update_count, summary_by_name))
        yield events

    @contextmanager
    def _measure_time(self) -> Iterator[None]:
        started = time.process_time()
        yield
        share = (time.process_time() - started) / len(self._active)
        for run in self._active:
            run.seconds += share


def get_resume_key(state: dict[str, Any]) -> Hashable:
    """Return a key that is equal for checkpoints from which runs can go on in one stack."""
    counts = sorted((name, count) for name, count in state["counts"].items() if name != "seconds")
    return (*counts, state["agent"]["decisions"], state["learner"]["updates"])


def _broadcast_runs(*arguments: Any) -> list[tuple]:
    """Return a tuple for each run, from arguments that are each a sequence over the runs or one value for all."""
    sequences = [argument if isinstance(argument, Sequence) else [argument] for argument in arguments]
    run_count = max(map(len, sequences))
    if any(len(sequence) not in (1, run_count) for sequence in sequences) or not run_count:
        raise InputError("`objective`, `settings` and `seed` must each be one value, or sequences of one length.")
    return list(zip(*(list(sequence) * (run_count // len(sequence)) for sequence in sequences), strict=True))
