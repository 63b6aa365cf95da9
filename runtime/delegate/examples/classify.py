"""Classifies a digit in LiteRT, with Tenon as its delegate.

python runtime/delegate/examples/classify.py            # the delegate of Tenon's wheel
python runtime/delegate/examples/classify.py LIBRARY    # or a libtenon_delegate.so
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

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

if len(sys.argv) > 1:
    library = sys.argv[1]
else:
    import tenon

    library = tenon.get_delegate_path()

delegate = load_delegate(library, {"backends": "CpuAcc", "logging-severity": "info"})
interpreter = Interpreter(model_path=str(MODEL), experimental_delegates=[delegate])
interpreter.allocate_tensors()

picture = np.array([[pixel == "#" for pixel in row] for row in SEVEN], np.float32)
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], picture.reshape(1, 8, 8, 1))
interpreter.invoke()
scores = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
print("digit:", scores.argmax())
