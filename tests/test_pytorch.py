"""`make test-torch` runs these, where PyTorch is installed."""

import pytest

from harness import sqnr

torch = pytest.importorskip("torch")
hexane = pytest.importorskip("hexane")


@pytest.fixture
def module():
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Dropout()]
    return torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(8 * 36, 5))


@pytest.mark.parametrize("form", ["module", "program", "file"])
def test_each_form_gives_pytorchs_result(module, form, tmp_path):
    images = torch.randn(32, 3, 8, 8)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, torch.arange(32)), batch_size=5)
    source, example = module, images[:1]
    if form != "module":
        source, example = torch.export.export(module.eval(), (images[:1],)), None
    if form == "file":
        torch.export.save(source, source := tmp_path / "model.pt2")
    package = hexane.compile(source, example, soc="SA8295", quant="8a8w", calibration=loader)
    assert module.training == (form == "module")
    result = torch.from_dlpack(hexane.load(package).run(images[:1].requires_grad_()))
    assert sqnr(result.numpy(), module.eval()(images[:1]).detach().numpy()) > 28


class Awkward(torch.nn.Module):
    gain = 5.0

    def train(self, mode=True):
        self.gain = 5.0 if mode else 1.0
        return super().train(mode)

    def forward(self, a, unused, b):
        return {"sum": a * self.gain + b, "add": torch.relu(a - b)}


@pytest.mark.parametrize("by_name", [False, True])
def test_inputs_keep_their_order_outputs_their_keys_and_the_module_its_mode(by_name):
    module, a, b = Awkward(), torch.randn(10, 8), 30 * torch.randn(10, 8)
    example = {"b": b[:4], "unused": None, "a": a[:4]} if by_name else (a[:4], None, b[:4])
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(a, b), batch_size=3)
    result = hexane.load(hexane.compile(module, example, soc="SA8295", quant="16a8w", calibration=loader)).run(
        a[:4], b[:4]
    )
    assert module.gain == 5
    expected = module.eval()(a[:4], None, b[:4])
    assert list(result) == list(expected)
    assert all(sqnr(result[key], expected[key].numpy()) > 60 for key in expected)


def test_what_cannot_be_exported_is_explained(module):
    with pytest.raises(hexane.UsageError, match="example_inputs"):
        hexane.compile(module, soc="SA8295")
    with pytest.raises(hexane.Error, match="PyTorch could not export"):
        hexane.compile(module, torch.zeros(7), soc="SA8295")
    assert module.training
