"""A learning state, with the same bytes as a device's after the same calls."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ...common.errors import KilofitError, require
from ..model import Model
from .store import NAME_SIZE, NAMES_OFFSET
from .stores import make_store


class LearningState:
    """What a learnable `model` has learned since training. `data` is a stored state."""

    def __init__(self, model: Model, data: bytes | None = None) -> None:
        if not model.learning:
            raise KilofitError("This model cannot learn. Train it with --learn N.")
        self.model = model
        self.store = make_store(model.learning, model.schema, model.kernel)
        size = self.store.state_size
        self._data = bytearray(size if data is None else data)
        try:
            require(len(self._data) == size, f"it has {len(self._data)} bytes; expected {size}")
            self._validate_contents()
        except KilofitError as error:
            raise KilofitError(f"The learning state does not suit this model: {error}.") from error

    def _validate_contents(self) -> None:
        store = self.store
        store.validate_records(self._records)
        counts = store.count_examples(self._records)
        for index, name in self._get_spare_names().items():
            require(
                len(name) < NAME_SIZE and b"\0" not in name,
                f"the name of class {index} is {name!r}; expected text, and then zeros",
            )
            require(name or not counts[index], f"class {index} has examples, but no name")

    @property
    def _records(self) -> np.ndarray:
        records = np.frombuffer(self._data, np.uint8, offset=self.store.records_offset)
        return records.reshape(self.store.records_shape)

    def _get_name_slice(self, index: int) -> slice:
        start = NAMES_OFFSET + NAME_SIZE * (index - self.store.trained_class_count)
        return slice(start, start + NAME_SIZE)

    def _get_spare_names(self) -> dict[int, bytes]:
        """Return each spare class's name by class index. A free class has an empty one."""
        indices = range(self.store.trained_class_count, self.store.max_class_count)
        return {i: bytes(self._data[self._get_name_slice(i)]).rstrip(b"\0") for i in indices}

    @property
    def example_count(self) -> int:
        """The number of examples learned since the last reset, modulo 2^32."""
        return int.from_bytes(self._data[:NAMES_OFFSET], "little")

    @property
    def labels(self) -> list[str]:
        """The name of each class index, up to the last in use. A free one has a placeholder."""
        labels, names = list(self.model.labels), self._get_spare_names()
        for index in range(len(labels), max((i + 1 for i in names if names[i]), default=0)):
            label = names[index].decode(errors="backslashreplace") or f"(unused {index})"
            while label in labels:
                label += "'"
            labels.append(label)
        return labels

    def add_class(self, name: str) -> int:
        """Return the index of the class `name`, which takes the first free spare class if new."""
        if name in self.model.labels:
            return self.model.labels.index(name)
        names, encoded = self._get_spare_names(), name.encode(errors="backslashreplace")
        require(
            0 < len(encoded) < NAME_SIZE and b"\0" not in encoded,
            f"The class name {name[:100]!r} has {len(encoded)} bytes; expected 1 to "
            f"{NAME_SIZE - 1} in UTF-8, none of them zero.",
        )
        indices = [i for match in (encoded, b"") for i in names if names[i] == match]
        require(
            indices,
            f"The class {name!r} is new, and the model has no free spare class (of {len(names)}). "
            "Forget a class, or train with a larger --spare-classes.",
        )
        self._data[self._get_name_slice(indices[0])] = encoded.ljust(NAME_SIZE, b"\0")
        return indices[0]

    def _require_classes(self, class_indices: Sequence[int]) -> None:
        valid = [*range(self.store.trained_class_count)]
        valid += [index for index, name in self._get_spare_names().items() if name]
        for index in set(class_indices).difference(valid):
            raise KilofitError(
                f"The class index is {index}; expected a trained class or one from add_class."
            )

    def learn_example(self, row: np.ndarray, class_index: int) -> None:
        """Learn one row of `Model.classify`'s input: with a window, that window's features."""
        self.learn_examples(np.asarray(row)[None], [class_index])

    def learn_examples(self, x: np.ndarray, class_indices: Sequence[int] | np.ndarray) -> None:
        """Call `learn_example` for each row of `x`, in order."""
        x, labels = np.ascontiguousarray(x, np.float32), list(class_indices)
        shape = len(labels), len(self.model.schema.features)
        require(x.shape == shape, f"x has shape {x.shape}; expected {shape}, a row for each label.")
        self._require_classes(labels)
        for label in (label for label in labels if label >= self.store.learnable_class_count):
            raise KilofitError(
                f"An example has the class {self.labels[label]!r}; an anomaly detector learns only "
                "normal examples."
            )
        self.store.learn_examples(self._records, x, [int(label) for label in labels])
        count = (self.example_count + len(x)) % 2**32
        self._data[:NAMES_OFFSET] = count.to_bytes(NAMES_OFFSET, "little")

    def forget_class(self, class_index: int) -> None:
        """Remove the examples learned for a class. A spare class becomes free."""
        self._require_classes([class_index])
        self.store.forget_class(self._records, class_index)
        if class_index >= self.store.trained_class_count:
            self._data[self._get_name_slice(class_index)] = bytes(NAME_SIZE)

    def reset(self) -> None:
        self._data = bytearray(len(self._data))

    def to_bytes(self) -> bytes:
        return bytes(self._data)

    def to_model(self) -> Model:
        """Return an ordinary model whose results are the device's with this state.

        It can learn in turn, and has the spare classes that are left. Once anything is learned,
        the validation record is dropped, since it measured another model.
        """
        model, labels = self.model, self.labels
        kernel, learning = self.store.merge_records(self._records, len(labels))
        return replace(
            model,
            schema=replace(model.schema, classes=labels),
            kernel=kernel,
            learning=replace(learning, spare_classes=self.store.max_class_count - len(labels)),
            validation=None if any(self._data[NAMES_OFFSET:]) else model.validation,
        )
