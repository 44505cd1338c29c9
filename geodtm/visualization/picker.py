"""A window in which to drag rectangles round objects."""

from __future__ import annotations

import time
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from geodtm.interrupts import uninterrupted

Rectangle = tuple[int, int, int, int]

_TITLE = "geodtm: drag round each object. Enter starts, Backspace undoes, Escape quits"
_SCREEN_SHARE = 0.85
_SHORTEST_DRAG = 4  # screen pixels. Anything less is a click.


def pick_rectangles(picture: Callable[[], np.ndarray]) -> list[Rectangle]:
    """(x0, y0, x1, y1) in the picture's pixels; none if the user quits. Without a display, `picture` is not called."""
    try:
        import tkinter
    except ImportError:
        return []
    try:
        window = tkinter.Tk()
    except tkinter.TclError:
        return []
    try:
        window.withdraw()
        return _Picker(tkinter, window, Image.fromarray(picture())).run()
    finally:
        window.destroy()


class _Picker:
    def __init__(self, tkinter: Any, window: Any, image: Image.Image) -> None:
        screen = np.array([window.winfo_screenwidth(), window.winfo_screenheight()])
        self.window, self.size = window, np.array(image.size)
        self.shown = np.round(self.size * min(1, *(_SCREEN_SHARE * screen / self.size))).astype(int)
        width, height = self.shown.tolist()
        image.resize((width, height)).save(content := BytesIO(), "PPM")
        self.photo = tkinter.PhotoImage(master=window, data=content.getvalue())  # Tk keeps no reference
        self.canvas = tkinter.Canvas(window, width=width, height=height, highlightthickness=0, cursor="crosshair")
        self.canvas.create_image(0, 0, image=self.photo, anchor="nw")
        self.canvas.pack()
        self.chosen: list[Rectangle] | None = None
        self.drawn: list[int] = []
        self.anchor: tuple[int, int] | None = None

    def run(self) -> list[Rectangle]:
        window = self.window
        for event, handler in {
            "<ButtonPress-1>": self._press,
            "<B1-Motion>": self._drag,
            "<ButtonRelease-1>": self._release,
            "<BackSpace>": self._undo,
            "<Return>": self._accept,
            "<KP_Enter>": self._accept,
            "<Escape>": self._quit,
        }.items():
            window.bind(event, handler)
        window.protocol("WM_DELETE_WINDOW", self._quit)
        window.title(_TITLE)
        window.resizable(False, False)
        window.deiconify()
        window.focus_force()
        while self.chosen is None:
            # Tk's own loop would put Ctrl-C off until the next event, and then swallow it.
            with uninterrupted():
                window.update()
            time.sleep(0.01)
        return self.chosen

    def _press(self, event: Any) -> None:
        self.anchor = event.x, event.y
        self.drawn.append(self.canvas.create_rectangle(*self.anchor, *self.anchor, outline="#ffd600", width=2))

    def _drag(self, event: Any) -> None:
        if self.anchor is not None:
            self.canvas.coords(self.drawn[-1], *self.anchor, *np.clip([event.x, event.y], 0, self.shown).tolist())

    def _release(self, event: Any) -> None:
        if self.anchor is not None:
            self._drag(event)
            self.anchor = None
            if np.ptp(self._corners(self.drawn[-1]), axis=0).min() < _SHORTEST_DRAG:
                self._undo(event)

    def _undo(self, _: Any) -> None:
        self.anchor = None
        if self.drawn:
            self.canvas.delete(self.drawn.pop())

    def _accept(self, _: Any) -> None:
        if self.drawn and self.anchor is None:
            corners = (np.sort(self._corners(item), axis=0) * self.size / self.shown for item in self.drawn)
            self.chosen = [tuple(np.round(pair).astype(int).ravel().tolist()) for pair in corners]

    def _quit(self, _: Any = None) -> None:
        self.chosen = []

    def _corners(self, item: int) -> np.ndarray:
        return np.reshape(self.canvas.coords(item), (2, 2))
