"""Videos and images behind the scene."""

import imageio.v3 as iio
import numpy as np
import pytest
from PIL import Image

from deep.envs import footage
from objectives.support.errors import InputError

WALK = {"task": "gym:toy_tasks:Walk-v0", "obs": "pixels", "image_size": 40}


def write_images(directory, levels):
    """Writes one uniform image for each grey level, numbered from 8, so that alphabetical order is wrong."""
    directory.mkdir(parents=True, exist_ok=True)
    for number, level in enumerate(levels, start=8):
        Image.new("L", (30, 20), level).save(directory / f"{number}.png")
    return str(directory)


def get_levels(location, training):
    return [clip[:, 0, 0, 0].tolist() for clip in footage.load_clips(str(location), 8, training)]


def test_evaluation_gets_the_last_third_of_the_distinct_files(tmp_path):
    write_images(tmp_path, [10, 20, 30, 40, 50, 60, 10])
    for name in ("README.txt", "._8.png"):
        (tmp_path / name).write_text("no image")
    assert get_levels(tmp_path, True) == [[10], [20], [30], [40]]
    assert get_levels(tmp_path, False) == [[50], [60]]


@pytest.mark.integration
def test_the_frames_of_a_single_video_are_divided(tmp_path):
    frames = np.arange(20, 200, 30, np.uint8)[:, None, None, None] * np.ones((32, 48, 3), np.uint8)
    iio.imwrite(path := tmp_path / "a clip: 50%.MP4", frames, plugin="FFMPEG", extension=".mp4")
    assert get_levels(path, True) == [pytest.approx([20, 50, 80, 110], abs=3)]
    assert get_levels(path, False) == [pytest.approx([140, 170], abs=3)]


def test_a_clip_plays_back_and_forth_behind_the_foreground_and_follows_the_seed(tmp_path, create_env, roll_out):
    for name, levels in {"a": [10, 20, 30], "b": [60, 70, 80], "c": [200, 210]}.items():
        write_images(tmp_path / name, levels)
    env, evaluation_env = (create_env(**WALK, training=flag, background=str(tmp_path)) for flag in (True, False))
    plain, rollouts = roll_out(create_env(**WALK)).episode, [roll_out(env, seed=seed).episode for seed in range(6)]
    assert np.array_equal(rollouts[0].rewards, plain.rewards)
    assert (rollouts[0].observations[plain.observations == 255] == 255).all()
    corners = [episode.observations[:, 0, 0, 0].astype(int) for episode in rollouts]
    assert {frozenset(corner) for corner in corners} == {frozenset([10, 20, 30]), frozenset([60, 70, 80])}
    assert set(np.abs(np.diff(corners[0]))) == {10}
    assert np.array_equal(roll_out(env, seed=2).episode.observations, rollouts[2].observations)
    assert set(roll_out(evaluation_env).episode.observations[:, 0, 0, 0]) == {200, 210}


def test_the_hash_follows_the_contents_and_not_the_location(tmp_path):
    first, copy = (footage.hash_footage(write_images(tmp_path / name, [10, 20])) for name in "ab")
    assert first == copy != footage.hash_footage(write_images(tmp_path / "a", [10, 21]))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("notes.txt", "is no video or image"),
        pytest.param("broken.mp4", "broken.mp4' is no video that can be decoded", marks=pytest.mark.integration),
        ("broken.png", "broken.png' is no image"),
        ("missing", "no file or directory"),
        ("still", "only one frame"),
    ],
)
def test_a_bad_background_is_named(tmp_path, create_env, name, cause):
    write_images(tmp_path / "still", [10])
    for file in ("notes.txt", "broken.mp4", "broken.png"):
        (tmp_path / file).write_text("plain text\n" * 100)
    with pytest.raises(InputError, match=cause):
        create_env(**WALK, background=str(tmp_path / name))


@pytest.mark.parametrize("overrides", [{"obs": "state"}, {"distractors": 2}])
def test_a_background_needs_free_pixels(create_env, overrides):
    with pytest.raises(InputError, match="needs `obs=pixels`, and no `distractors`"):
        create_env(**WALK | overrides, background="anywhere")
