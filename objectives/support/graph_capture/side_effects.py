"""The storages and generators that a call mutates, so that it can be undone and compared."""

import torch
from torch import Tensor

from objectives.randomness import get_default_generator
from objectives.support.graph_capture.kernels import get_storage_id


class SideEffects:
    """Keeps the value that each storage and generator had when it was added, or at the last `save`."""

    def __init__(self, device: torch.device) -> None:
        self.storages: dict[int, Tensor] = {}
        """Each as one flat tensor."""
        self.generators: dict[int, torch.Generator] = {}
        self.saved_values: dict[int, Tensor] = {}
        self.add_generator(get_default_generator(device))

    def add_tensor(self, tensor: Tensor) -> None:
        if (storage_id := get_storage_id(tensor)) not in self.storages:
            self.storages[storage_id] = tensor.detach().new_empty(0).set_(tensor.untyped_storage())
            self.saved_values[storage_id] = self.storages[storage_id].clone()

    def add_generator(self, generator: torch.Generator) -> None:
        if (generator_id := generator._cdata) not in self.generators:  # type: ignore[attr-defined]
            self.generators[generator_id] = generator
            self.saved_values[generator_id] = generator.get_state()

    def read_values(self) -> dict[int, Tensor]:
        values = {storage_id: storage.clone() for storage_id, storage in self.storages.items()}
        return values | {generator_id: generator.get_state() for generator_id, generator in self.generators.items()}

    def save(self) -> None:
        self.saved_values = self.read_values()

    def undo(self) -> dict[int, Tensor]:
        """Restore the saved values, and hand them over."""
        values, self.saved_values = self.saved_values, {}
        for storage_id, storage in self.storages.items():
            storage.copy_(values[storage_id])
        for generator_id, generator in self.generators.items():
            generator.set_state(values[generator_id])
        return values
