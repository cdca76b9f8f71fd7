import numpy as np
import pytest

import tiling
from tiling.feeding import compare_sending, send_floats, send_packed

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 23, 31, 3), np.uint8)
CROPS = np.array([[0, 0, 0], [4, 2, 1], [6, 12, 1]])


@pytest.mark.parametrize("send", [send_packed, send_floats])
@pytest.mark.parametrize("on_default_stream", [False, True])
def test_both_ways_crop_flip_and_scale(backend, device, send, on_default_stream):
    stream = 0 if on_default_stream else device.stream()
    with tiling.timeline(backend=backend) as t:
        sent = send(IMAGES, CROPS, (19, 17), stream=stream, backend=backend).copy_to_host()
    windows = [IMAGES[0, :17, :19], IMAGES[1, 4:21, 20:1:-1], IMAGES[2, 6:, :11:-1]]
    assert sent.dtype == np.float32
    np.testing.assert_allclose(sent, np.moveaxis(windows, 3, 1) / 255, rtol=1e-6)
    assert not t.faults


def test_the_comparison_counts_what_crosses_the_link():
    table = compare_sending(IMAGES, CROPS, (19, 17))
    assert table["bytes"].tolist() == [3 * 3 * 17 * 19 * 4, 3 * 23 * 31 * 3 + 9 * 4]
    assert (table["copy_ms"] > 0).all()
    assert (table["kernel_ms"] > 0).tolist() == [False, True]
    assert set(table["origin"]) <= {"predicted", "measured"}


@pytest.mark.parametrize(
    "images, crops, size, message",
    [
        (IMAGES / 255, CROPS, 4, "uint8"),
        (IMAGES[0], CROPS, 4, "channel"),
        (IMAGES, CROPS[:2], 4, r"\(3, 3\)"),
        (IMAGES, CROPS, 24, "at most"),
        (IMAGES, CROPS, (20, 17), r"crops\[2\]"),
        (IMAGES, -CROPS, 4, r"crops\[1\]"),
    ],
)
def test_bad_batches_are_refused(images, crops, size, message):
    with pytest.raises(ValueError, match=message):
        send_packed(images, crops, size)
