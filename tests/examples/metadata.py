"""Writes TFLite's metadata: how the input's pixels are scaled, and the output's labels."""

import io
import zipfile

import flatbuffers
import numpy as np

LABEL_FILE = "labels.txt"
# The format's numbers for a kind of processing step, and for a kind of file.
NORMALIZATION, AXIS_LABELS = 1, 2


def describe(mean: float, std: float) -> bytes:
    """The metadata of a model with one input and one output. Fields go by their numbers."""
    builder = flatbuffers.Builder()

    def table(offsets: dict[int, int], kinds: dict[int, int] | None = None) -> int:
        kinds = kinds or {}
        builder.StartObject(max([*offsets, *kinds]) + 1)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, kind in kinds.items():
            builder.PrependUint8Slot(field, kind, 0)
        return int(builder.EndObject())

    def list_of(offset: int) -> int:
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    means, stds = (builder.CreateNumpyVector(np.array([x], "<f4")) for x in (mean, std))
    step = table({1: table({0: means, 1: stds})}, {0: NORMALIZATION})
    picture = table({4: list_of(step)})
    labels = table({0: builder.CreateString(LABEL_FILE)}, {2: AXIS_LABELS})
    scores = table({6: list_of(labels)})
    subgraph = table({2: list_of(picture), 3: list_of(scores)})
    least_parser = builder.CreateString("1.0.0")
    builder.Finish(table({3: list_of(subgraph), 7: least_parser}), file_identifier=b"M001")
    return bytes(builder.Output())


def pack_labels(model: bytes, labels: str) -> bytes:
    """Appends a zip archive with the label file. It has a fixed date, so that it is repeatable."""
    file = io.BytesIO(model)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABEL_FILE), labels)
    return file.getvalue()
