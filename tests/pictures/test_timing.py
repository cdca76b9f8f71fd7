import math

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from tiling.pictures import plot_timings


def rows(method, origin, runs_on, time_ms, **more):
    """Invented times at three sizes."""
    columns = {"method": method, "origin": origin, "runs_on": runs_on, "time_ms": time_ms}
    return pd.DataFrame({"size": [16, 32, 64], "total_ms": time_ms, **columns, **more})


CPU = rows("numpy", "measured", "cpu", [1.0, 2.0, 4.0])


def legend(figure):
    return [text.get_text() for text in figure.axes[-1].get_legend().get_texts()]


def test_emulated_lines_are_marked_and_claim_no_speed_up():
    figure = plot_timings(pd.concat([CPU, rows("tile", "emulated", "emulator", [0.1, 0.2, 0.3])]))
    (axes,) = figure.axes
    assert [line.get_linestyle() for line in axes.lines] == ["-", ":"]
    assert axes.lines[1].get_xydata().tolist() == [[16, 0.1], [32, 0.2], [64, 0.3]]
    assert "emulated" in legend(figure)[1]
    assert "tile" not in figure.get_suptitle()


def test_gpu_times_get_a_panel_with_copies_and_predictions_are_dashed():
    gpu = rows("tile", "predicted", "gpu", [0.5] * 3, total_ms=[3.0] * 3, device="T4")
    figure = plot_timings(pd.concat([CPU, gpu]))
    assert [axes.lines[1].get_ydata()[0] for axes in figure.axes] == [0.5, 3.0]
    assert figure.axes[0].lines[1].get_linestyle() == "--"
    assert all(word in figure.get_suptitle() for word in ("64", "predicted", "T4"))


def test_names_stay_text():
    figure = plot_timings(rows(r"_mine $\frac$", "measured", "cpu", [1, 2, 3], machine=r"$\bad$"))
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert legend(figure)[0].startswith("_mine")


def test_pyplot_does_not_hold_the_figure_and_so_cannot_show_it_again():
    before = plt.get_fignums()
    plot_timings(CPU[:1])
    assert plt.get_fignums() == before


@pytest.mark.parametrize("table", [CPU.assign(time_ms=math.nan), CPU.drop(columns="origin")])
def test_a_table_without_times_or_their_origin_is_refused(table):
    with pytest.raises(ValueError):
        plot_timings(table)
