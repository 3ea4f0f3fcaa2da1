import numpy as np
import pytest
from PIL import Image

from examples import demo
from examples.images import read_image


RAMP = np.tile(np.arange(0, 256, 15, dtype="uint8"), (20, 1))


def test_demo(tmp_path, capsys):
    demo.main(["--output", str(tmp_path / "demo.png")])
    rows = capsys.readouterr().out.splitlines()[2:-1]
    assert len(rows) == 9
    assert all(float(row.split()[-1]) < 1e-3 for row in rows)
    assert np.asarray(Image.open(tmp_path / "demo.png")).std() > 30


@pytest.mark.parametrize(
    "mode, suffix",
    [
        ("L", "png"),
        ("LA", "png"),
        ("P", "gif"),
        ("RGBA", "png"),
        ("CMYK", "tif"),
        ("I;16", "png"),
    ],
)
def test_image_modes(mode, suffix, tmp_path):
    deep = Image.fromarray(RAMP.astype("uint16") * 257)
    image = deep if mode == "I;16" else Image.fromarray(RAMP).convert(mode)
    image.save(path := tmp_path / f"image.{suffix}")
    np.testing.assert_allclose(read_image(path), np.stack([RAMP / 255] * 3), atol=1e-6)


def test_transparency_and_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Lying on its side
    Image.new("RGBA", (3, 2), (0, 0, 0, 0)).save(tmp_path / "clear.png", exif=exif)
    np.testing.assert_array_equal(
        read_image(tmp_path / "clear.png"), np.ones((3, 3, 2))
    )


@pytest.mark.parametrize("name", ["missing.png", "text.png", "cut.jpg", "tiny.png"])
def test_unusable_image(name, tmp_path, capsys):
    (tmp_path / "text.png").write_text("not an image")
    (tmp_path / "cut.jpg").write_bytes(demo.sample_photograph().read_bytes()[:5000])
    Image.new("L", (4, 40)).save(tmp_path / "tiny.png")
    with pytest.raises(SystemExit, match="2"):
        demo.main([str(tmp_path / name)])
    assert name in capsys.readouterr().err
