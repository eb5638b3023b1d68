import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_runs import create_noise

from deep.data.replay import ReplayBuffer, get_row_bytes
from deep.data.sum_tree import SumTree
from deep.envs import EnvSpec, Episode
from deep.settings import AgentSettings
from deep.tdmpc.batches import compute_td_targets, shift_images

STATES, FRAMES = EnvSpec((1,), (-1,), (1,), (1,), True), EnvSpec((3, 1, 1), (-1,), (1,), (1,), True)
CPU = torch.device("cpu")


def create_replay(spec, capacity, expected_row_count=1, **overrides):
    return ReplayBuffer(spec, AgentSettings(replay_capacity=capacity, **overrides), expected_row_count, CPU)


def create_episode(length, first=0, spec=STATES, terminated=False):
    """Observations, actions and rewards all count up from `first`."""
    numbers = first + np.arange(length + 1)
    observations = np.broadcast_to(numbers.reshape(-1, *[1] * len(spec.shape)), (length + 1, *spec.shape))
    return Episode(observations, numbers[:-1, None], numbers[:-1], terminated, length)


def sample_arrays(replay, count):
    windows = replay.sample(count, 3, create_noise())
    return type(windows)(*(tensor.numpy() for tensor in vars(windows).values()))


@given(st.lists(st.integers(1, 7), min_size=1, max_size=20))
def test_no_window_or_frame_stack_crosses_an_episode_even_after_wrapping(lengths):
    replay = create_replay(FRAMES, 17)
    for index, length in enumerate(lengths):
        replay.add(create_episode(length, 10 * index, FRAMES))
    windows = sample_arrays(replay, 500)
    frames = windows.observations[..., 0, 0, 0].astype(int)
    index, start = np.divmod(frames[0, :, -1], 10)
    steps, length = start + np.arange(4)[:, None], np.array(lengths)[index]
    assert (frames == 10 * index[:, None] + (np.minimum(steps, length)[..., None] + [-2, -1, 0]).clip(0)).all()
    assert (windows.mask == (steps <= length)).all()
    assert (windows.rewards == frames[:-1, :, -1])[windows.mask[1:]].all()
    held = [i for i in range(len(lengths)) if sum(lengths[i:]) + len(lengths[i:]) <= 17]
    assert set(frames[0, :, -1]) == {10 * i + t for i in held for t in range(lengths[i])}


def test_the_exponent_is_applied_once_and_new_items_get_the_largest_priority():
    replay = create_replay(STATES, 100, replay_alpha=0.5, replay_beta=1.0)
    replay.add(create_episode(2))
    replay.update_priorities(torch.tensor([0, 1]), torch.tensor([1.0, 4.0]))
    replay.add(create_episode(1))
    assert (replay.masses / replay.masses.sum()).tolist() == pytest.approx([0.2, 0.4, 0, 0.4, 0])
    windows = sample_arrays(replay, 20_000)
    assert np.bincount(windows.rows) / 20_000 == pytest.approx([0.2, 0.4, 0, 0.4], abs=0.015)
    assert dict(zip(windows.rows, windows.weights, strict=True)) == {0: 1, 1: 0.5, 3: 0.5}


def test_a_deep_tree_draws_in_proportion():
    tree, indices = SumTree(10**6, CPU), torch.tensor([0, 33, 5000, 999_999])
    tree.set_leaves(indices, torch.arange(1.0, 5).double())
    drawn, counts = np.unique(
        tree.sample(torch.tensor(np.random.default_rng(0).random((4, 20_000)))), return_counts=True
    )
    assert drawn.tolist() == indices.tolist()
    assert counts / 20_000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.015)


@pytest.mark.parametrize(("terminated", "targets"), [(True, [5.5, 5.5, 1]), (False, [5.5, 5.5, 5.5])])
def test_termination_cuts_the_td_target_and_a_time_limit_does_not(terminated, targets):
    replay = create_replay(STATES, 100)
    replay.add(create_episode(3, terminated=terminated))
    windows = sample_arrays(replay, 50)
    ends = torch.from_numpy(windows.ends[:, windows.rows.argmin()])
    settings = AgentSettings(discount=0.9, td_lambda=0)
    assert (
        compute_td_targets(torch.ones(3), ends, torch.full((3,), 5.0), torch.ones(3) > 0, settings).tolist() == targets
    )


@pytest.mark.parametrize(
    ("td_lambda", "ends", "mask", "targets"),
    [
        (1.0, [0, 0, 0], [1, 1, 1], [1 + 2 / 2 + 4 / 4 + 40 / 8, 2 + 4 / 2 + 40 / 4, 4 + 40 / 2]),
        (0.5, [0, 0, 0], [1, 1, 1], [1 + (10 + 13) / 4, 2 + (20 + 24) / 4, 4 + 40 / 2]),
        (1.0, [0, 0, 0], [1, 1, 0], [1 + 2 / 2 + 20 / 4, 2 + 20 / 2]),
        (1.0, [0, 1, 0], [1, 1, 0], [1 + 2 / 2, 2]),
    ],
    ids=["all later rewards", "half", "a time limit", "termination"],
)
def test_a_td_target_follows_later_rewards_while_the_episode_lasts(td_lambda, ends, mask, targets):
    rewards, values = torch.tensor([1.0, 2, 4]), torch.tensor([10.0, 20, 40])
    settings = AgentSettings(discount=0.5, td_lambda=td_lambda)
    actual = compute_td_targets(rewards, torch.tensor(ends), values, torch.tensor(mask) > 0, settings)
    assert actual[: len(targets)].tolist() == targets


def test_a_decision_at_84_pixels_takes_at_most_25_kilobytes():
    spec = EnvSpec((3, 84, 84), (-1,) * 6, (1,) * 6, (6,), False)
    replay = create_replay(spec, 10**6, expected_row_count=126)  # an episode of 125 decisions
    byte_count = sum(column.nbytes for column in replay._columns.values())
    assert byte_count / 125 <= get_row_bytes(spec) * 126 / 125 <= 25_000


def test_samples_do_not_depend_on_how_many_rows_are_allocated():
    replays = [create_replay(STATES, 10**6, expected_row_count) for expected_row_count in (1, 50_000)]
    for replay in replays:
        for index in range(5):
            replay.add(create_episode(9, 10 * index))
            replay.update_priorities(torch.tensor([10 * index]), torch.tensor([index + 2.0]))
    assert np.array_equal(*(sample_arrays(replay, 200).observations for replay in replays))


@pytest.mark.parametrize("priority", [torch.nan, torch.inf])
def test_a_priority_that_is_not_finite_leaves_every_sample_valid(priority):
    replay = create_replay(STATES, 100)
    replay.add(create_episode(3))
    replay.update_priorities(torch.arange(3), torch.full((3,), priority))
    assert set(sample_arrays(replay, 50).rows) == {0, 1, 2}


def test_a_shift_moves_a_whole_stack_by_at_most_the_limit():
    images = torch.zeros(2, 200, 9, 11, 11, dtype=torch.uint8)
    images[..., 5, 5] = 255
    indices = shift_images(images, 2, create_noise()).flatten(3).argmax(3)
    assert (indices == indices[..., :1]).all()
    assert set(indices.flatten().tolist()) == {11 * row + column for row in range(3, 8) for column in range(3, 8)}
