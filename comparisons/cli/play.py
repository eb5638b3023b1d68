"""`latentbench play JOB_DIR`: play_agent a trained agent."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from comparisons.cli.flags import Count, Unset, run_command
from comparisons.cli.outputs import writing
from comparisons.store.run_directory import RunDirectory
from objectives.support.errors import InputError
from objectives.support.files import replacing
from reports.data import HELD_OUT_SETTING


@dataclass(frozen=True)
class Options:
    """Load a deep run's agent, print its returns, and record its first episode."""

    job: tyro.conf.Positional[Path]
    """The directory of one run, under a comparison's jobs/."""
    out: Unset[Path | None] = None
    """The .mp4 file; without it nothing is rendered."""
    overwrite: bool = False
    """Replace --out even if latentbench did not write it."""
    episodes: Count = 3
    """Episodes to play."""
    seed: Count = 0
    """Seed of the episodes and the planner."""
    size: Count = 320
    """Side of a DeepMind Control video, in pixels."""
    device: str = "auto"
    """cpu, cuda or cuda:N; auto is CUDA where there is one."""


def play_agent(options: Options, command: str = "") -> int:
    if options.episodes < 1 or options.seed < 0 or not 16 <= options.size <= 480:
        raise InputError("--episodes must be at least 1, --seed at least 0, and --size from 16 to 480.")
    if not (directory := RunDirectory(options.job)).exists():
        examples = [str(run.path) for run in RunDirectory.find_all(options.job)[:3]]
        remedy = f" Name one such as {' or '.join(examples)}." if examples else ""
        raise InputError(f"'{options.job}' is not a run's directory.{remedy}")

    import imageio.v2 as imageio  # these take seconds to load

    from comparisons.checkpoint import load_agent
    from comparisons.execution.bridge_job import load_stored_task
    from deep.envs import collect_rollout, make_env, render_frame

    agent, configuration = load_agent(options.job, options.device), directory.read().configuration
    if configuration.setting == HELD_OUT_SETTING:
        raise InputError("This agent was trained on a dataset without an environment, so there is none to play in.")
    if configuration.setting == "gym" and any(key.startswith("object:") for key in configuration.task_fingerprint):
        raise InputError("This agent's environment was given as an object. Play it from Python, with study.agent.")
    task = load_stored_task(directory.path) if configuration.setting == "bridge" else configuration.task
    rng, returns = np.random.default_rng(options.seed), list[float]()
    with ExitStack() as stack:
        stack.enter_context(writing(options.out, "film", (".mp4",), options.overwrite))
        env = stack.enter_context(closing(make_env(task, agent.settings, training=False, render=bool(options.out))))
        agent.load_statistics(env)
        if options.out:
            rate = env.metadata.get("render_fps", 30) / agent.settings.action_repeat
            temporary = stack.enter_context(replacing(options.out))
            video = imageio.get_writer(temporary, fps=rate, macro_block_size=2, ffmpeg_log_level="error")
            stack.enter_context(video)

        def record_and_act(observations: np.ndarray) -> np.ndarray:
            if options.out and not returns:
                video.append_data(render_frame(env, options.size))
            return agent.choose_actions(observations)

        for episode in range(options.episodes):
            agent.reset(int(rng.integers(2**62)))
            returns.append(collect_rollout(env, record_and_act, int(rng.integers(2**32))).total_reward)
            print(f"episode {episode + 1}: return {returns[-1]:.1f}")
    print(f"mean return {np.mean(returns):.1f}")
    if options.out:
        print(f"Wrote {options.out}")
    return 0


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, play_agent, "latentbench play", arguments)
