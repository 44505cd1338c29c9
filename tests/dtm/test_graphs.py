"""DTM under torch's recorders. The inputs that are checked are never those that were recorded."""

import pytest
import torch

from geodtm import DTM, FrameFeatures, History

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


class Host(torch.nn.Module):
    def __init__(self, backend, streaming):
        super().__init__()
        self.dtm, self.streaming = DTM(5, 3, 4, backend), streaming

    def forward(self, points, features, colours, lengths):
        *past, current = (FrameFeatures(points[at], features[at], colours[at], lengths[at]) for at in range(3))
        history = History(3)
        for frame in past if self.streaming else ():
            history.push(frame, torch.eye(4).repeat(2, 1, 1), torch.ones(2))
        return self.dtm(current, history if self.streaming else past)


def inputs():
    return *(torch.rand(3, 2, 20, width) for width in (3, 5, 3)), torch.randint(21, (3, 2))


RECORDERS = {
    "trace": lambda host: torch.jit.trace(host, inputs(), check_trace=False),
    "export": lambda host: torch.export.export(host, inputs()).module(),
    "compile": lambda host: torch.compile(host, fullgraph=True, backend="eager"),
}


@pytest.mark.parametrize(
    ("recorder", "streaming"), [("trace", False), ("trace", True), ("export", False), ("compile", False)]
)
def test_a_recorded_graph_gives_the_same_values_and_gradients(backend, recorder, streaming):
    if recorder != "trace" and torch.__version__ < "2.4":
        pytest.skip("this torch cannot record dataclasses")
    host, given = Host(backend, streaming), inputs()
    recorded, colours = RECORDERS[recorder](host), given[2].requires_grad_()
    found, expected = recorded(*given), host(*given)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result.square().sum(), colours) for result in (found, expected)))
