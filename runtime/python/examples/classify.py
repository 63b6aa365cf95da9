"""Classifies a digit, and shows the model's ports and what fell back to CpuRef."""

from pathlib import Path

import numpy as np

import tenon

MODEL = Path(__file__).parents[3] / "tests/examples/digits.tflite"
SEVEN = [
    "..#####.",
    ".....##.",
    ".....#..",
    "..#####.",
    "....#...",
    "...##...",
    "...#....",
    "...#....",
]

session = tenon.Session(MODEL, backends=["CpuAcc", "CpuRef"], threads=2)
for port in session.get_inputs() + session.get_outputs():
    print(port.name, port.type, port.shape, port.quantization)

picture = np.array([[pixel == "#" for pixel in row] for row in SEVEN], np.float32)
[scores] = session.run(None, {"picture": picture.reshape(1, 8, 8, 1)})
print("digit:", scores.argmax())
print("fell back:", [layer.name for layer in session.get_fallbacks()])
