import io
import threading
import time

import numpy as np
import pytest
from matplotlib.colors import to_hex
from numba import cuda

import tiling
from tiling.device import emulated
from tiling.pictures import plot_timeline, plot_workers, style


@cuda.jit
def count(cells):
    for _ in range(100_000):
        cells[cuda.grid(1)] += 1


def two_kernels(streams):
    arrays = [emulated.to_device(np.zeros(32)) for _ in streams]
    with tiling.timeline("T4", backend="emulator") as t:
        for cells, stream in zip(arrays, streams, strict=True):
            tiling.launch(count, 1, 32, cells, stream=stream, backend="emulator")
        emulated.synchronize()
    return t


def bars_in_lane(figure, lane):
    """The box and colour of each."""
    return [
        (path.get_extents(), to_hex(bars.get_facecolor()[0]))
        for bars in figure.axes[0].collections
        for path in bars.get_paths()
        if len(bars.get_facecolor()) and abs(path.get_extents().y0 - lane) < 0.5
    ]


def test_concurrent_kernels_lie_side_by_side_in_their_streams_colours():
    t = two_kernels([emulated.stream(), emulated.stream()])
    figure = plot_timeline(t)
    (upper, first), (lower, second) = bars_in_lane(figure, 2)
    assert upper.y1 == pytest.approx(lower.y0) and lower.x0 < upper.x1
    assert [first, second] == [colour.lower() for colour in style.COLOURS[1:3]]
    kernels = [span for span in t.spans if span.lane == "kernels"]
    assert [upper.x1, lower.x1] == pytest.approx([span.end_ms for span in kernels])
    assert "predicted" in figure.axes[0].get_xlabel()


def test_kernels_in_turn_fill_the_lane_and_the_obstacle_is_named():
    t = two_kernels([0, emulated.stream()])
    figure = plot_timeline(t)
    (first, _), (second, _) = bars_in_lane(figure, 2)
    assert (first.y0, first.y1) == (second.y0, second.y1)
    assert t.obstacles[0].message in " ".join(figure.get_supxlabel().split())


def test_an_empty_timeline_and_a_label_with_markup_can_be_drawn():
    with tiling.timeline(backend="emulator") as empty:
        pass
    with tiling.timeline(backend="emulator") as t, t.host_work("$x^$"):
        time.sleep(0.001)
    for timeline, labels in ((empty, []), (t, [r"\$x^\$"])):
        figure = plot_timeline(timeline)
        figure.savefig(io.BytesIO())
        assert [text.get_text() for text in figure.axes[0].texts] == labels


def test_the_item_that_holds_up_the_rest_is_named():
    others_are_ready = threading.Event()

    def load(i):
        if i == 1:
            others_are_ready.wait(20)
            time.sleep(0.3)
        if i == 4:
            others_are_ready.set()

    loads = tiling.prefetch(load, range(8), workers=2, record=True)
    list(loads)
    figure = plot_workers(loads)
    assert "Item 1 held up 3 " in " ".join(figure.get_suptitle().split())
    assert len(figure.axes[0].get_yticks()) == 3


def test_inline_loading_holds_up_nothing():
    loads = tiling.prefetch(time.sleep, [0.001, 0.01, 0.001], workers=0, record=True)
    list(loads)
    assert "held up" not in plot_workers(loads).get_suptitle()


def test_wrong_arguments_name_the_fix():
    with pytest.raises(ValueError, match="record=True"):
        plot_workers(tiling.prefetch(abs, [1]))
    with pytest.raises(TypeError, match="prefetch"):
        plot_workers([1])
    with pytest.raises(TypeError, match="timeline"):
        plot_timeline(None)
