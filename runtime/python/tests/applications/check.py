"""Runs two real applications on the stand-in, where no ONNX Runtime is installed.

Their packages carry their models. The expected results are those of ONNX Runtime 1.32.
"""

import importlib.util
from pathlib import Path

from numpy.testing import assert_allclose
from PIL import Image, ImageDraw, ImageFont

import tenon.onnxruntime

ROOT = Path(__file__).parents[4]


def rapidocr_reads_a_page():
    """Three models at shapes that follow from the page. The alphabet is in one's metadata."""
    from rapidocr_onnxruntime import RapidOCR

    lines = ["Invoice 2048 is due", "Hello, brown fox"]
    page, font = Image.new("RGB", (640, 200), "white"), ImageFont.load_default(36)
    for row, line in enumerate(lines):
        ImageDraw.Draw(page).text((20, 20 + 90 * row), line, fill="black", font=font)
    found, _ = RapidOCR()(page)
    boxes, texts, scores = zip(*found, strict=True)
    assert list(texts) == lines, texts
    assert_allclose(
        [box[0] + box[2] for box in boxes], [[21, 27, 335, 60], [21, 117, 288, 149]], atol=1
    )
    assert_allclose(scores, [0.9741, 0.999], atol=1e-3)


def magika_tells_what_files_hold():
    from magika import Magika

    names = ["tests/examples/seven.png", "LICENSE-APACHE", "tests/released/0.1/python/client.py"]
    magika = Magika()
    found = [magika.identify_bytes((ROOT / name).read_bytes()) for name in names]
    labels = [result.dl.label for result in found]
    assert labels == ["png", "txt", "python"], labels
    assert_allclose([result.score for result in found], [1.0, 0.9998, 0.9997], atol=1e-3)


if __name__ == "__main__":
    assert importlib.util.find_spec("onnxruntime") is None, "ONNX Runtime is installed"
    tenon.onnxruntime.install()
    rapidocr_reads_a_page()
    magika_tells_what_files_hold()
    print("RapidOCR and Magika give their usual results on Tenon")
