"""The limits that several stages share, as annotations for their constructors. `docs/settings.md` lists them."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

MAX_WIDTH = 2048
MAX_STORED_POINTS = 65_536  # history.length × crop.points, on which a step's memory depends

HistoryLength = Annotated[int, Field(ge=0, le=64)]  # frames
Points = Annotated[int, Field(ge=8, le=8192)]
Cells = Annotated[int, Field(ge=8, le=1024)]  # along the side of a window
Neighbours = Annotated[int, Field(ge=1, le=512)]
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]  # channels of a layer
WidthOrZero = Annotated[int, Field(ge=0, le=MAX_WIDTH)]
Widths = Annotated[Sequence[Width], Field(min_length=1, max_length=8)]
Passes = Annotated[int, Field(ge=1, le=64)]
Share = Annotated[float, Field(ge=0, le=1)]
Margin = Annotated[float, Field(ge=0, le=5)]  # box diagonals
