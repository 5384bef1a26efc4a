"""Pictures and text of a layout."""

import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_noisygrid.layouts import FLOOR, GOAL, HOLE, START, WALL, Layout

# Red, green and blue, from 0 to 255.
COLOURS = {
    FLOOR: (255, 255, 255),
    START: (255, 255, 255),
    WALL: (0, 0, 0),
    GOAL: (0, 176, 64),
    HOLE: (200, 60, 50),
}
AGENT_COLOUR = (30, 100, 220)
FRAMES_PER_SECOND = 8

_LINE_COLOUR = (200, 200, 200)
_FRAME_PIXELS = 768
_LARGEST_CELL = 32
_SMALLEST_DETAILED_CELL = 8


def cell_colours(layout: Layout) -> NDArray[np.uint8]:
    """Return the map as an image with one pixel for each cell."""
    palette = np.zeros((256, 3), dtype=np.uint8)
    palette[list(COLOURS)] = list(COLOURS.values())
    return palette[layout.cells]


def draw_frame(layout: Layout, agents: ArrayLike) -> NDArray[np.uint8]:
    """Return an RGB image of the map, with a disc on each of the states `agents`."""
    rows, columns = layout.shape
    side = min(max(_FRAME_PIXELS // max(rows, columns), 1), _LARGEST_CELL)
    frame = cell_colours(layout).repeat(side, axis=0).repeat(side, axis=1)
    tiles = frame.reshape(rows, side, columns, side, 3).swapaxes(1, 2)
    disc = np.ones((side, side), dtype=np.bool_)
    if side >= _SMALLEST_DETAILED_CELL:
        free = layout.cells != WALL
        tiles[free, -1] = tiles[free, :, -1] = _LINE_COLOUR
        from_centre = np.arange(side) - (side - 2) / 2
        disc = np.hypot(from_centre[:, None], from_centre) <= 0.33 * side
    for state in np.unique(agents):
        tiles[divmod(state, columns)][disc] = AGENT_COLOUR
    return frame


def draw_text(layout: Layout, agent: int) -> str:
    """Return the map's symbols, with ``A`` at the state `agent`."""
    cells = layout.cells.copy()
    cells.flat[agent] = ord("A")
    return "\n".join(Layout(cells).rows) + "\n"


class Window:
    """A Matplotlib window that opens on the first frame. Without a display it neither shows nor waits."""

    def __init__(self) -> None:
        self._image: Any = None

    def __reduce__(self) -> tuple[type["Window"], tuple[()]]:
        # A copy of an environment opens a window of its own.
        return Window, ()

    def show(self, frame: NDArray[np.uint8]) -> None:
        """Show `frame` for one frame's time."""
        from matplotlib import pyplot

        if self._image is None:
            with pyplot.ioff():
                axes = pyplot.figure(layout="constrained").add_subplot(xticks=[], yticks=[])
            self._image = axes.imshow(frame)
            if (canvas := axes.figure.canvas).required_interactive_framework and canvas.manager:
                canvas.manager.set_window_title("NoisyGrid")
                canvas.manager.show()
            elif os.environ.get("DISPLAY") and not os.environ.get("MPLBACKEND"):
                warnings.warn(
                    "render_mode='human' has no window, since Matplotlib is not using a window toolkit: "
                    "install Tk (python3-tk) or PyQt6, or set MPLBACKEND=agg to do without",
                    stacklevel=3,
                )
        self._image.set_data(frame)
        figure = self._image.figure
        if figure.canvas.required_interactive_framework and pyplot.fignum_exists(figure.number):
            figure.canvas.draw_idle()
            figure.canvas.start_event_loop(1 / FRAMES_PER_SECOND)

    def close(self) -> None:
        """Close the window, if it is open."""
        if self._image is not None:
            from matplotlib import pyplot

            pyplot.close(self._image.figure)
            self._image = None
