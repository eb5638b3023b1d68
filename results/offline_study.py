"""The tables of offline training. `python -m results.offline_study` measures loading again, into `RESULTS_PATH`."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from comparisons.challenges.suite import CHALLENGES
from comparisons.execution.machine import describe_hardware
from reports.blocks import Table, format_decimals, format_integer, format_range
from reports.scores import Series

RESULTS_PATH = Path(__file__).with_name("offline_loading.csv")
TRANSITION_COUNTS = (100_000, 1_000_000)
_EPISODE_LENGTH, _OBSERVATION_SIZE, _ACTION_SIZE = 1000, 17, 6
_TIMED_BLOCK_COUNT = 8


def _format_returns(series: Series) -> str:
    returns = list(series.finals.values())
    return f"{np.mean(returns):.0f} ({format_range(round(min(returns)), round(max(returns)))})"


def build_replay_table(scores: pd.DataFrame) -> Table:
    (source,) = scores[scores.unit != "updates"].itertuples()
    rows = [[f"{source.objective}, online: the source", "1", format_decimals(source.estimate.value, 0), "100%"]]
    for series in scores[scores.problem.str.contains("replay")].itertuples():
        fraction = f"{series.estimate.value / source.estimate.value:.0%}"
        rows.append([f"{series.objective}, offline", str(len(series.seeds)), _format_returns(series), fraction])
    caption = "Mean final return, with its range across seeds."
    return Table(["objective", "seeds", "return", "of the source's"], rows, caption)


def build_tv_table(scores: pd.DataFrame, scorecard: pd.DataFrame) -> Table:
    """`scorecard` is the score table of the reference results."""
    online, rows = scorecard[scorecard.problem == "tv, dmc"].set_index("objective"), []
    worst, best = CHALLENGES["tv"].returns
    for series in scores[scores.problem.str.contains("tv-random")].itertuples():
        rows.append(row := [series.objective])
        for entry in (series, online.loc[series.objective]):
            fractions = (np.array(list(entry.finals.values())) - worst) / (best - worst)
            row += [_format_returns(entry), format_decimals(fractions.clip(0, 1).mean(), 2)]
    caption = (
        "Means of five seeds, with the range of the returns. The online columns are the scorecard's `tv` on `dmc`."
    )
    return Table(["objective", "offline return", "offline score", "online return", "online score"], rows, caption)


def build_loading_table(results: pd.DataFrame) -> Table:
    rows = []
    for case in results.itertuples():
        cells = f"{case.load_seconds:.2f} s", f"{case.peak_bytes / 1e6:.0f} MB", f"{1000 * case.update_seconds:.1f} ms"
        rows.append([case.format, format_integer(case.transitions), *cells])
    caption = f"Processor time on {results.hardware.iloc[0]}, which other work shared. One measurement each."
    return Table(["format", "transitions", "loading", "peak memory of loading", "one update"], rows, caption)


def _write_datasets(directory: Path, transition_count: int) -> dict[str, Path]:
    from deep.data.minari_files import write_minari
    from deep.envs import EnvSpec, Episode
    from deep.settings import AgentSettings

    rng, count = np.random.default_rng(0), transition_count // _EPISODE_LENGTH
    observations = rng.standard_normal((count, _EPISODE_LENGTH + 1, _OBSERVATION_SIZE), np.float32)
    actions = rng.uniform(-1, 1, (count, _EPISODE_LENGTH, _ACTION_SIZE)).astype(np.float32)
    rewards, paths = observations[:, 1:, 0], {"Minari": directory / "minari", "NPZ": directory / "dataset.npz"}
    episodes = (Episode(*arrays, False, _EPISODE_LENGTH) for arrays in zip(observations, actions, rewards, strict=True))
    spec = EnvSpec((_OBSERVATION_SIZE,), (-1,) * _ACTION_SIZE, (1,) * _ACTION_SIZE, (_ACTION_SIZE,), False)
    write_minari(paths["Minari"], episodes, spec, "", AgentSettings(), "noise")
    np.savez(
        paths["NPZ"],
        observations=observations[:, :-1].reshape(transition_count, -1),
        actions=actions.reshape(transition_count, -1),
        rewards=rewards.ravel(),
        terminals=np.zeros(transition_count, bool),
        timeouts=np.arange(1, transition_count + 1) % _EPISODE_LENGTH == 0,
    )
    return paths


def _measure_dataset(path: Path, warm_up_path: Path) -> dict[str, float]:
    """Needs a new process, since the peak memory of a process never falls."""
    import torch  # the tables do not need it

    from deep.data.dataset import scan_dataset
    from deep.offline import OfflineTrainer
    from deep.settings import AgentSettings
    from deep.stack_trainer import UPDATE_BLOCK_SIZE
    from objectives.table import NAMED

    def create_trainer(source: Path) -> OfflineTrainer:
        return OfflineTrainer(scan_dataset(source), None, NAMED["consistency"], AgentSettings(), 10**6, seed=0)

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    create_trainer(warm_up_path)  # imports and other costs of a first call
    idle_bytes, times = psutil.Process().memory_info().rss, [time.process_time()]
    trainer = create_trainer(path)
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle_bytes
    for _ in range(_TIMED_BLOCK_COUNT + 2):
        times.append(time.process_time())
        trainer.advance()
    load_seconds, _, *block_seconds = np.diff(times)  # the first block captures the graph
    update_seconds = float(np.median(block_seconds)) / UPDATE_BLOCK_SIZE
    return {"load_seconds": load_seconds, "peak_bytes": peak_bytes, "update_seconds": update_seconds}


def main() -> None:
    rows, context = [], multiprocessing.get_context("spawn")
    with TemporaryDirectory() as temporary, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        counts = (1000, *TRANSITION_COUNTS)  # written in the pool, since a process inherits its parent's peak memory
        paths = {count: pool.submit(_write_datasets, Path(temporary, str(count)), count).result() for count in counts}
        for name, warm_up_path in paths[1000].items():
            for count in TRANSITION_COUNTS:
                measured = pool.submit(_measure_dataset, paths[count][name], warm_up_path).result()
                rows.append({"format": name, "transitions": count, **measured, "hardware": describe_hardware()})
    pd.DataFrame(rows).to_csv(RESULTS_PATH, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
