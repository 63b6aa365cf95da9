"""Classifies many pictures with Ray Data, and checks the scores against a plain session's.

pip install "ray[data]"
python runtime/python/examples/ray_data.py    # RAY_ADDRESS names a cluster, if there is one
"""

from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import tenon

MODEL = Path(__file__).parents[3] / "tests/examples/digits.tflite"
Batch = dict[str, NDArray[Any]]


class Classifier:
    """Ray makes one in each worker, so the model is loaded once for all of its batches."""

    def __init__(self, model: bytes) -> None:
        # As many threads as the `num_cpus` that Ray reserves, and not the whole machine's.
        self.session = tenon.Session(model, threads=1)

    def __call__(self, batch: Batch) -> Batch:
        [scores] = self.session.run(None, {"picture": batch["picture"]})
        return {"id": batch["id"], "scores": scores}


# The bytes travel to the workers, whose machines need `tenon-runtime` but not the file.
model = MODEL.read_bytes()
pictures = np.random.default_rng(0).random((2000, 8, 8, 1), np.float32)
dataset = ray.data.from_items([{"id": id, "picture": it} for id, it in enumerate(pictures)])
scored = dataset.map_batches(Classifier, fn_constructor_args=[model], batch_size=256, num_cpus=1)

# Batches finish in any order.
rows = sorted(scored.take_all(), key=lambda row: row["id"])
[expected] = tenon.Session(model).run(None, {"picture": pictures})
np.testing.assert_allclose([row["scores"] for row in rows], expected, atol=1e-5)
print(f"{len(rows)} pictures have the scores that a plain session gives")
