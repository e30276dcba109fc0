"""Details of figures that a reader would miss."""

import itertools

import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from simkit.reports.canvas import PAGE, drawing_on
from simkit.reports.forecast_report import forecast_page
from simkit.reports.point_labels import name_points
from simkit.reports.structure_figures import compensation_listings
from simkit.reports.style import panels


def test_the_labels_of_crowded_points_cover_no_point_and_no_other_label():
    points = {"oracle": (11.2, 0.918), "reactive": (11.9, 0.918), "forecast": (11.7, 0.912), "fixed": (19.3, 0.945)}
    with drawing_on(PAGE):
        (axes,) = panels(height=3.0)
        for point in points.values():
            axes.plot(*point, "o")
        axes.margins(x=0.25, y=0.12)
        name_points(axes, points)
        FigureCanvasAgg(axes.figure).draw()
        boxes = [Text.get_window_extent(label) for label in axes.texts]  # without the leaders
    assert len(boxes) == len(points)
    for box, point in itertools.product(boxes, points.values()):
        assert not box.contains(*axes.transData.transform(point))
    for box, other in itertools.combinations(boxes, 2):
        assert not box.overlaps(other)


def test_a_forecast_of_one_tick_shows_its_interval():
    row = {"signal": "y", "step": 3, "horizon": 1, "mean": 2.0, "low_90": 1.0, "high_90": 4.0}
    page = forecast_page({"dt": 1.0}, pd.DataFrame([row]), recent=pd.DataFrame({"y": [1.0, 2.0, 2.5]}))
    with drawing_on(PAGE):
        (axes,) = page.pictures[0].draw()
    (bar,) = axes.collections[0].get_segments()
    assert bar.tolist() == [[3, 1], [3, 4]]


def test_a_gain_schedule_has_a_row_for_each_operating_point():
    schedule = {"signal": "u", "at": [0, 1], "gain": [2, 3], "integral_time": None, "derivative_time": [0, 4]}
    _, listing = compensation_listings({"agents": {"pid": {"schedule": schedule}}})
    assert listing.rows == [["pid", "u", "0.000", "2.000", "–", "0.000"], ["pid", "u", "1.000", "3.000", "–", "4.000"]]
