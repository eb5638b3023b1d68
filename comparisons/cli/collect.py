"""`latentbench collect`: write a Minari dataset of random actions, or of a stored run's replay."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tyro
from tqdm import tqdm

from comparisons.cli.flags import OptionalCount, Unset, given, override_flags, run_command
from comparisons.store.run_directory import RunDirectory
from deep.settings import DISTRACTED_ONLY, PIXEL_ONLY, TASK_SETTINGS, AgentSettings, load_stored_settings, settings_for
from objectives.support.errors import InputError, refuse_unused

if TYPE_CHECKING:
    from deep.envs import EnvSpec, Episode

_DEFAULT_STEPS = 30_000
_DEFAULTS = {"action_repeat": "4; cartpole 8; finger, walker, humanoid and dog 2; gym 1"}
TaskFlags = override_flags(
    AgentSettings,
    lambda name, value: _DEFAULTS.get(name, str(value).lower()),
    without={entry.name for entry in fields(AgentSettings)} - {*TASK_SETTINGS} | {"transfer_at"},
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Write a Minari dataset for `dmc --dataset`: random actions in a task, or the replay of a stored run."""

    job: Unset[tyro.conf.Positional[Path | None]] = None
    """The directory of one deep run, under a comparison's jobs/."""
    task: Unset[str | None] = None
    """A DeepMind Control task, or a Gymnasium environment as gym:Pendulum-v1, in which to take random actions."""
    steps: OptionalCount = None
    """Environment steps, counted before action repeat; by default 30,000."""
    seed: OptionalCount = None
    """Seed of the episodes and the actions; by default 0."""
    out: Unset[Path | None] = None
    """The new directory of the dataset; by default datasets/ and a name for the task or the run."""
    modifiers: TaskFlags = TaskFlags()  # type: ignore[valid-type]


class _Source(NamedTuple):
    """The arguments of `write_minari`."""

    episodes: "Iterator[Episode]"
    spec: "EnvSpec"
    task: str
    settings: AgentSettings
    algorithm: str


def _open_random_episodes(name: str, options: Options, contexts: ExitStack) -> _Source:
    from deep import envs  # gymnasium is slow to import
    from deep.data.stored import check_transition_count

    overrides, seed = given(options.modifiers), options.seed or 0
    steps = _DEFAULT_STEPS if options.steps is None else options.steps
    if steps < 1 or seed < 0:
        raise InputError("`steps` must be at least 1, and `seed` at least 0.")
    if overrides.get("background"):  # evaluation needs it, from any working directory
        overrides["background"] = str(Path(overrides["background"]).expanduser().absolute())
    task = envs.get_canonical_task(name, overrides.get("obs") == "pixels")
    settings = settings_for(task, **overrides | ({"obs": "pixels"} if envs.has_image_observations(task) else {}))
    unused = (set() if settings.obs == "pixels" else PIXEL_ONLY) | (set() if settings.distractors else DISTRACTED_ONLY)
    refuse_unused(overrides, {*TASK_SETTINGS} - unused, "this dataset")
    check_transition_count(task, math.ceil(steps / settings.action_repeat))
    env = contexts.enter_context(closing(envs.make_env(task, settings, training=True)))
    spec, rng = envs.get_env_spec(env), np.random.default_rng(seed)

    def choose_actions(observations: np.ndarray) -> np.ndarray:
        return rng.uniform(-1, 1, (1, 1, spec.action_size))

    def iterate_episodes() -> "Iterator[Episode]":
        remaining = steps
        with tqdm(total=steps, unit="step", disable=None, leave=False) as progress:
            while remaining > 0:
                episode = envs.collect_rollout(env, choose_actions, int(rng.integers(2**32)), remaining).episode
                remaining -= episode.steps
                progress.update(episode.steps)
                yield episode

    return _Source(iterate_episodes(), spec, task, settings, f"uniformly random actions, seed {seed}")


def _open_replay(job: Path, options: Options) -> _Source:
    flags = {"steps": options.steps, "seed": options.seed, **given(options.modifiers)}
    refuse_unused((name for name, value in flags.items() if value is not None), (), "a stored run's replay")
    if not (directory := RunDirectory(job)).exists():
        examples = " or ".join(str(run.path) for run in RunDirectory.find_all(job)[:3])
        raise InputError(f"'{job}' is not a run's directory. Name one such as {examples or 'OUT/jobs/NAME-seed0'}.")

    from comparisons.checkpoint import load_checkpoint, load_episodes  # torch is slow to import
    from deep.envs import EnvSpec

    configuration, state = directory.read().configuration, load_checkpoint(job) or {}
    if (counts := state.get("counts", {})).get("episodes", 0) <= counts.get("pretraining_episodes", 0):
        raise InputError(f"'{job}' has no replay. Only a deep run that trained online has one, unless it dropped it.")
    if (settings := load_stored_settings(state["agent"]["settings"])).transfer_at:
        raise InputError(f"The replay of '{job}' has two different rewards, since it was run with `transfer_at`.")
    is_object = any(key.startswith("object:") for key in configuration.task_fingerprint)
    task = "" if is_object or configuration.on_plant else configuration.task
    episodes = islice(
        load_episodes(job, counts["episodes"]), counts["pretraining_episodes"], None
    )  # those lack rewards
    spec = EnvSpec.from_stored(state["agent"]["layout"])
    return _Source(episodes, spec, task, settings, f"the replay of {job.absolute().name}")


def collect_dataset(options: Options, command: str = "") -> int:
    if bool(options.job) == bool(options.task):
        raise InputError("Name either a run's directory, for its replay, or a `task`, for random actions.")
    name = f"{options.job.absolute().name}-replay" if options.job else f"{str(options.task).rpartition(':')[2]}-random"
    if (out := options.out or Path("datasets", f"{name}-v0")).exists() and not (
        out.is_dir() and not any(out.iterdir())
    ):
        raise InputError(f"'{out}' exists, and a dataset never replaces anything. Move it, or choose another `out`.")

    from deep.data.minari_files import write_minari  # gymnasium is slow to import

    returns, transition_count = list[float](), 0

    def count_episode(episode: "Episode") -> "Episode":
        nonlocal transition_count
        returns.append(float(episode.rewards.sum()))
        transition_count += len(episode.rewards)
        return episode

    with ExitStack() as contexts:
        if options.job:
            source = _open_replay(options.job, options)
        else:
            source = _open_random_episodes(str(options.task), options, contexts)
        write_minari(out, map(count_episode, source.episodes), *source[1:])
    print(
        f"Wrote {out}: {len(returns):,} episodes, {transition_count:,} transitions of {source.settings.action_repeat} "
        f"environment steps each. Mean return {np.mean(returns):.1f}, from {min(returns):.1f} to {max(returns):.1f}."
    )
    return 0


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, collect_dataset, "latentbench collect", arguments)
