"""What a linear learner found, as files: `learned.npz` with all of it, and the controller in its usual format."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from lqg.controller import Filter
from lqg.files.controllers import write_controller
from lqg.learners.result import Encoder, LatentPlant, Learned
from objectives.support.errors import InputError
from objectives.support.files import replacing

_HEAD = "head/"


def write_learned(folder: Path, learned: Learned) -> None:
    encoder, controller = learned.encoder, learned.controller
    arrays: dict[str, Any] = {**vars(encoder.filter), "readout": encoder.readout, **vars(learned.model)}
    arrays |= {"K": controller.K, "steady": controller.steady}
    arrays |= {_HEAD + name: head for name, head in learned.heads.items()}
    with replacing(folder / "learned.npz") as temporary:
        np.savez_compressed(temporary, **arrays)
    if np.isfinite(controller.K).all():  # a model without a Riccati solution has no controller
        write_controller(folder / "controller.npz", controller)


def read_learned(folder: Path) -> Learned:
    try:
        with np.load(path := folder / "learned.npz", allow_pickle=False) as stored:
            arrays = dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"'{path}' is cut short or damaged ({type(error).__name__}).") from None
    states = Filter(arrays["F"], arrays["G"], arrays["L"])
    return Learned(
        states.with_gains(arrays["K"], bool(arrays["steady"])),
        Encoder(states, arrays["readout"]),
        LatentPlant(arrays["A"], arrays["B"], arrays["Q"]),
        heads={name.removeprefix(_HEAD): head for name, head in arrays.items() if name.startswith(_HEAD)},
    )
