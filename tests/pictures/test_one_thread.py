import numpy as np
import pytest
from matplotlib.colors import to_hex

from tiling.pictures import plot_thread, style
from tiling.tracing import formulas


def cells_in(axes, colour):
    pixels = axes.images[0].get_array().astype(float)
    wanted = [int(to_hex(colour)[n : n + 2], 16) for n in (1, 3, 5)]
    left, _, _, top = axes.images[0].get_extent()
    corner = round(top + 0.5), round(left + 0.5)
    return (np.argwhere((abs(pixels - wanted) <= 1).all(axis=-1)) + corner).tolist()


def listing(figure):
    return [text.get_text().strip() for text in figure.axes[-1].texts]


def test_cells_and_arithmetic_are_the_chosen_thread_s(mirrored):
    figure = plot_thread(mirrored, block=2, thread=1)
    a, c, tile, _ = figure.axes
    read, written = style.COLOURS[5], style.COLOURS[4]
    assert (cells_in(a, read), cells_in(c, written)) == ([[0, 9]], [[0, 9]])
    assert (cells_in(tile, read), cells_in(tile, written)) == ([[0, 2]], [[0, 1]])
    assert "i = 2 * 4 + 1 = 9" in listing(figure)
    assert "reads tile[3 - 1] = tile[2];  writes c[9]" in listing(figure)


def test_a_short_array_stands_under_its_title(mirrored):
    _, _, tile, _ = plot_thread(mirrored).axes
    assert np.mean(tile.get_xlim()) == np.mean(range(4))


def test_strays_are_drawn_past_the_edge_and_dollars_stay_text(spilled):
    figure = plot_thread(spilled, thread=(0, 1), shape={"c": (5, 7)})
    strays = [[row, col] for row in (5, 6, 7) for col in range(4)]
    assert cells_in(figure.axes[0], style.COLOURS[2]) == strays
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_one_cell_of_a_large_array_is_not_lost(tiles):
    figure = plot_thread(tiles((999, 1001), (63, 63), (16, 16), 1), (62, 62), (8, 6))
    assert cells_in(figure.axes[0], style.COLOURS[4]) == [[49, 49]]


@pytest.mark.parametrize("thread, error", [(4, ValueError), ((0, 1), ValueError), (0.5, TypeError)])
def test_a_thread_that_does_not_exist_is_refused(mirrored, thread, error):
    with pytest.raises(error, match="thread="):
        plot_thread(mirrored, thread=thread)


@pytest.mark.parametrize(
    "line, filled",
    [
        ("y = (cu.blockIdx.x + x) * c.shape[0]  # note", "(2 + (-1)) * 9"),
        ("x, y = cuda.grid(2)", "3 * blockDim.y + threadIdx.y"),
        ("w, y = 1, min(x, n)", "min((-1), n)"),
        ("x, y = y, x + y", ""),
        ("y += x", ""),
        ("y = min(x,", ""),
        ("y = 1; y = x", ""),
    ],
)
def test_a_formula_is_shown_only_where_it_is_certain(line, filled):
    values = {"blockIdx.x": 2, "blockIdx.y": 3, "x": -1, "c.shape[0]": 9}
    assert formulas.fill(formulas.assigned(line, "y"), values) == filled
