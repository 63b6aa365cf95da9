"""Trains the bundled digit classifier, and writes it beside this file with a picture and labels.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998; CC BY 4.0).
"""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from export import to_tflite
from network import Array, train
from PIL import Image
from sklearn.datasets import load_digits

FOLDER = Path(__file__).parent
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
HELD_OUT = 360
SHOWN_DIGIT = 7


def main() -> None:
    data = load_digits()
    pixels = np.round(data.images * 255 / 16).astype(np.uint8)
    pictures, digits = pixels[..., np.newaxis] / 255, data.target
    random = np.random.default_rng(0)
    held_out, taught = np.split(random.permutation(len(digits)), [HELD_OUT])

    labels = "".join(f"{label}\n" for label in LABELS)
    model = to_tflite(train(pictures[taught], digits[taught], random), labels)
    (FOLDER / "digits.tflite").write_bytes(model)
    (FOLDER / "labels.txt").write_text(labels)
    shown = next(index for index in held_out if digits[index] == SHOWN_DIGIT)
    Image.fromarray(pixels[shown]).save(FOLDER / f"{LABELS[SHOWN_DIGIT]}.png")

    right = np.sum(scores(model, pictures[held_out]).argmax(axis=1) == digits[held_out])
    print(f"{right} of {HELD_OUT} held-out digits are right ({right / HELD_OUT:.1%})")
    print(f"log scores of the picture: {np.log(scores(model, pictures[[shown]])[0]).round(3)}")


def scores(model: bytes, pictures: Array) -> Array:
    """What LiteRT makes of the written file, which also proves that the file is valid."""
    interpreter = Interpreter(model_content=model)
    source = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(source, pictures.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(source, pictures.astype(np.float32))
    interpreter.invoke()
    return np.asarray(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))


if __name__ == "__main__":
    main()
