from functools import cache

import pytest

from geodtm.tracking.pipeline import Pipeline
from geodtm.visualization import plots

_trained = Pipeline.trained
_shipped = cache(_trained)


@pytest.fixture(autouse=True)
def shipped_pipelines_load_once(monkeypatch):
    """Composing and tracing one takes longer than these runs do, and any number of scenes may share it."""

    def trained(source, overrides=()):
        return (_shipped if source in ("realtime", "hold") else _trained)(source, tuple(overrides))

    monkeypatch.setattr(Pipeline, "trained", trained)


@pytest.fixture(autouse=True)
def plots_only_on_request(request, monkeypatch):
    """Drawing one takes longer than tracking these few frames. A test that needs them asks for `real_plots`."""
    if "real_plots" not in request.fixturenames:
        monkeypatch.setattr(plots, "plot_track", lambda path, *_: path.write_bytes(b"plot"))


@pytest.fixture
def real_plots():
    pass
