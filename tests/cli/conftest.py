import pytest

from geodtm.visualization import plots


@pytest.fixture(autouse=True)
def plots_only_on_request(request, monkeypatch):
    """Drawing one takes longer than tracking these few frames. A test that needs them asks for `real_plots`."""
    if "real_plots" not in request.fixturenames:
        monkeypatch.setattr(plots, "plot_track", lambda path, *_: path.write_bytes(b"plot"))


@pytest.fixture
def real_plots():
    pass
