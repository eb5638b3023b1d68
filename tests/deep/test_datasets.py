"""Datasets are read as their files mean them, and refused with the cause where they cannot be."""

import json
from contextlib import closing
from dataclasses import replace
from functools import partial

import gymnasium
import minari
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from tiny_datasets import record_arrays, save_arrays
from tiny_runs import FIXED_WALK, create_noise

from deep.data.dataset import scan_dataset
from deep.data.dataset_task import PlaceholderEnv, check_dataset, convert_episodes
from deep.data.minari_files import recover_task, write_minari
from deep.data.offline_replay import HeldOutSplit, OfflineReplay, load_columns
from deep.data.replay import ReplayBuffer
from deep.envs import EnvSpec, Episode, collect_rollout, get_env_spec, make_env
from deep.noise import create_random_policy
from deep.settings import AgentSettings, settings_for
from objectives.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
ARRAYS = record_arrays()


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def read_episodes(dataset, task=FIXED_WALK, **overrides):
    settings = settings_for("gym:", **overrides)
    with closing(make_env(task, settings, training=False)) as env:
        check_dataset(dataset, env, settings)
        return list(convert_episodes(dataset, env, settings))


def test_an_npz_file_is_split_at_its_flags_and_its_actions_are_normalised(tmp_path):
    arrays = {"observations": np.arange(7), "actions": [2.0, 3, 4, 5, 6, 2, 3], "rewards": np.arange(10, 17)}
    arrays |= {"terminals": [0, 1, 0, 0, 0, 0, 0], "timeouts": [0, 1, 0, 0, 1, 0, 0]}
    dataset = replace(scan_dataset(save_arrays(tmp_path / "a.npz", arrays)), action_repeat=1)
    episodes = read_episodes(dataset, "gym:toy_tasks:Walk-v0")
    assert [(e.observations.ravel().tolist(), e.actions.ravel().tolist()) for e in episodes] == [
        ([0, 1, 1], [-1, -0.5]),  # a terminal transition is kept
        ([2, 3, 4], [0, 0.5]),  # the transition that timed out has no next observation
        ([5, 6], [-1]),
    ]
    assert [(e.rewards.tolist(), e.terminated) for e in episodes] == [
        ([10, 11], True),
        ([12, 13], False),
        ([15], False),
    ]


def test_the_digest_follows_the_transitions_and_not_how_they_are_stored(tmp_path):
    expected = scan_dataset(save_arrays(tmp_path / "a.npz", ARRAYS))
    assert (expected.episode_count, expected.transition_count) == (12, 240)
    respelled = {key: np.asfortranarray(array.reshape(240, -1), ">f8") for key, array in ARRAYS.items()}
    np.savez_compressed(tmp_path / "b.npz", **respelled, infos=np.zeros(3))
    assert scan_dataset(tmp_path / "b.npz").digest == expected.digest
    save_arrays(tmp_path / "a.npz", ARRAYS, rewards=ARRAYS["rewards"] + (np.arange(240) == 100))
    assert scan_dataset(tmp_path / "a.npz").digest != expected.digest
    with pytest.raises(InputError, match="changed after the command started"):
        read_episodes(expected)


def set_row(key, row, value):
    array = ARRAYS[key].astype(float)
    array[row] = value
    return {key: array}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": ARRAYS["rewards"][:-1]}, "unequal lengths: observations 240, actions 240, rewards 239"),
        ({"timeouts": None}, "lacks the arrays timeouts"),
        (set_row("rewards", 43, np.nan), "Episode 2 .* NaN in its rewards at step 3"),
        (set_row("observations", 20, np.inf), "Episode 1 .* inf, .* observations at step 0"),
        (set_row("actions", 5, 1e39), "1e\\+39, which is no finite float32"),
        (set_row("actions", 5, 6.5), "outside the task's bounds: action 0 .* to 6.5, .* allows 2 to 6"),
        (set_row("timeouts", 5, 0.5), "must be 0 or 1, and is 0.5 in row 5"),
        (set_row("timeouts", 19, 0), "row 19 of next_observations"),
        (set_row("terminals", 19, 1), "terminal states, and the task has none"),
        ({"actions": ARRAYS["actions"].astype(int)}, "continuous actions"),
        ({"actions": ARRAYS["actions"].repeat(2, 1)}, "another task: it has actions of 2 numbers, and the task 1"),
        ({"observations": np.zeros((240, 3)), "next_observations": None}, "another task: .* 3 numbers, and the task 1"),
        ({"observations": np.zeros((240, 16, 16, 3))}, "dtype uint8"),
        ({"observations": np.array([{}] * 240)}, "Python objects"),
        ({"timeouts": np.arange(240) % 5 == 4}, "up to 5 transitions.* `action_repeat=4`"),
        ({key: array[:0] for key, array in ARRAYS.items()}, "no transition"),
    ],
)
def test_a_bad_dataset_is_refused_with_its_cause(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_episodes(scan_dataset(save_arrays(tmp_path / "a.npz", ARRAYS, **changes)))


def test_a_stated_action_repeat_allows_short_episodes_but_not_long_ones(tmp_path):
    dataset = scan_dataset(save_arrays(tmp_path / "a.npz", ARRAYS, timeouts=np.arange(240) % 5 == 4))
    assert len(read_episodes(replace(dataset, action_repeat=2), action_repeat=2)) == 48
    with pytest.raises(InputError, match="those of the task have 4"):
        read_episodes(replace(dataset, action_repeat=5), action_repeat=5)


def test_a_dataset_past_the_limit_or_absent_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("deep.data.stored.MAX_TRANSITIONS", 239)
    with pytest.raises(InputError, match="240 transitions, past the limit of 239"):
        scan_dataset(save_arrays(tmp_path / "a.npz", ARRAYS))
    with pytest.raises(InputError, match="downloads nothing"):
        scan_dataset("absent/dataset-v0")


@pytest.mark.parametrize(
    ("task", "overrides"),
    [
        ("gym:toy_tasks:Ledge-v0", {"distractors": 2, "distractor_kind": "controlled", "action_repeat": 3}),
        (FIXED_WALK, {"obs": "pixels", "image_size": 40}),
    ],
)
def test_minari_loads_what_is_written_without_loss_and_recovers_its_environment(tmp_path, task, overrides):
    env = make_env(task, settings := settings_for(task, **overrides), training=True)
    policy = create_random_policy(get_env_spec(env).action_size, [np.random.default_rng(0)])
    episodes = [collect_rollout(env, policy, seed).episode for seed in range(2)]
    write_minari(tmp_path / "minari/walk-v1", episodes, get_env_spec(env), task, settings, "random")
    loaded, ours = minari.load_dataset("walk-v1"), read_episodes(scan_dataset("walk-v1"), task, **overrides)
    for expected, by_minari, by_us in zip(episodes, loaded, ours, strict=True):
        for name in ("observations", "actions", "rewards"):
            np.testing.assert_array_equal(getattr(by_minari, name), getattr(expected, name))
            np.testing.assert_array_equal(getattr(by_us, name), getattr(expected, name))
        assert by_minari.terminations[-1] == by_us.terminated == expected.terminated != by_minari.truncations[-1]
    np.testing.assert_array_equal(loaded.recover_environment().reset(seed=1)[0], episodes[1].observations[0])


def test_the_entries_of_an_observation_are_read_in_the_order_of_the_task():
    box = gymnasium.spaces.Box(-9, 9, (1,))
    space = gymnasium.spaces.Dict([("z", box), ("gear", gymnasium.spaces.Discrete(2)), ("a", box)])
    observations = {"a": np.float32([[1], [2]]), "gear": np.array([0, 1]), "z": np.float32([[3], [4]])}
    steps = {"actions": np.float32([[0]]), "rewards": [0.0], "terminations": [True], "truncations": [False]}
    buffers, sorted_space = [EpisodeBuffer(observations=observations, **steps)], gymnasium.spaces.Dict(dict(space))
    minari.create_dataset_from_buffers("entries-v0", buffers, observation_space=sorted_space, action_space=box)
    env = PlaceholderEnv(dataset := scan_dataset("entries-v0"))
    env.observation_space, settings = space, settings_for("gym:", hide="a")
    (episode,) = convert_episodes(dataset, make_env(lambda: env, settings, training=False), settings)
    assert episode.observations.tolist() == [[3, 1, 0, 0], [4, 0, 1, 0]]


def test_images_of_an_npz_file_become_the_frames_of_the_agent(tmp_path):
    arrays = record_arrays("Camera-v0", 1)
    dataset, task = scan_dataset(save_arrays(tmp_path / "a.npz", arrays)), "gym:toy_tasks:Camera-v0"
    (episode,) = read_episodes(dataset, task, obs="pixels")
    expected = make_env(task, settings_for(task, obs="pixels"), training=False).reset(seed=0)[0]
    np.testing.assert_array_equal(episode.observations[0], expected)


def test_a_recorded_environment_keeps_its_arguments_and_can_only_be_a_class(tmp_path):
    def recover(**changes):
        stored = json.loads(gymnasium.spec("Pendulum-v1").to_json()) | changes
        return recover_task(replace(header, env_spec=json.dumps(stored)))

    header = replace(scan_dataset(save_arrays(tmp_path / "a.npz", ARRAYS)).header, task="gym:Pendulum-v1")
    assert recover() == "gym:Pendulum-v1"
    assert recover(kwargs={"g": 2.0})().unwrapped.g == 2
    with pytest.raises(InputError, match="no Gymnasium class"):
        recover(entry_point="os:mkdir", kwargs={"path": str(tmp_path / "made")})
    assert not (tmp_path / "made").exists()
    with pytest.raises(InputError, match=r"No module named 'absent'.*`task=none`"):
        recover(entry_point="absent:Env")


def create_episodes(lengths):
    """Every reward is unique, and equals the observation before it."""
    starts = np.cumsum([0, *lengths]) + np.arange(len(lengths) + 1)
    rows = [
        np.arange(start, start + length + 1, dtype=np.float32) for start, length in zip(starts, lengths, strict=False)
    ]
    return [Episode(x[:, None], x[:-1, None], x[:-1], len(x) % 2 == 0, len(x) - 1) for x in rows]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12))
def test_a_loaded_dataset_gives_the_windows_of_a_replay_buffer_with_the_same_episodes(lengths):
    spec, device = EnvSpec((1,), (-1,), (1,), (1,), True, frame_count=2), torch.device("cpu")
    episodes, row_count = create_episodes(lengths), sum(lengths) + len(lengths)
    offline = OfflineReplay(spec, AgentSettings(), load_columns(episodes, spec, row_count + 3, device))
    online = ReplayBuffer(spec, AgentSettings(replay_capacity=row_count), row_count, device)
    for episode in episodes:
        online.add(episode)
    torch.testing.assert_close(*(vars(source.sample(32, 3, create_noise())) for source in (offline, online)))


@given(st.lists(st.integers(1, 500), max_size=30).map(partial(list.__add__, [200])))
def test_held_out_transitions_are_never_trained_on_and_none_is_lost(lengths):
    episodes, split = create_episodes(lengths), HeldOutSplit(sum(lengths))
    segments = [*split.filter_episodes(episodes), *split.episodes]
    assert len(split.episodes) >= 2
    assert len(segments) <= len(episodes) + split.max_added_rows
    assert sorted(np.concatenate([x.rewards for x in segments])) == list(np.concatenate([x.rewards for x in episodes]))
    assert all((x.observations[:-1, 0] == x.rewards).all() for x in segments)
    assert {x.rewards[-1] for x in segments if x.terminated} == {x.rewards[-1] for x in episodes if x.terminated}
