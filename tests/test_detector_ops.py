"""Ranking, indexing and sampling on the hvx engine, against ONNX Runtime.

The reference is given the inputs as Hexane quantised them. So integers must be exact, and floats within a step or two
of their own range. Many cases share one model, and the simulator must give the host's bits.
"""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

from harness import Net, Project, assert_same, reference

F = np.float32
RECIPES = pytest.mark.parametrize("recipe", ["8a8w", "16a8w"])


class Cases(Net):
    """A model with many outputs, each with the error that it may have, in steps."""

    def __init__(self, opset=20):
        super().__init__(opset)
        self.arrays, self.steps = {}, {}

    def given(self, array):
        name = f"input{len(self.arrays)}"
        self.arrays[name] = array
        return self.input(*array.shape, name=name, dtype=array.dtype)

    def floats(self, *shape):
        return self.given(self.normal(*shape))

    def indices(self, low, high, *shape):
        """int64 that the NPU computes."""
        return self.Cast(self.Neg(self.given(-self.random.integers(low, high, shape, np.int32))), to=TensorProto.INT64)

    def top(self, x, count, **attributes):
        values = self.TopK(x, [count], **attributes)
        self.nodes[-1].output.append(f"{values}.indices")
        return values, f"{values}.indices"

    def expect(self, *outputs, steps=1.1):
        self.steps |= dict.fromkeys(outputs, steps)

    def results(self, folder, recipe, *flags):
        """Hexane's and ONNX Runtime's."""
        echoes = {name: self.Identity(name) for name, x in self.arrays.items() if x.dtype == F}
        self.project = Project(folder, self, *self.steps, *echoes.values(), samples=[self.arrays])
        (self.target,) = self.project.compile("--quant", recipe, *flags)["targets"]
        actual = self.project.run("--device", "host")
        return actual, reference(
            self.project.model, self.arrays | {name: actual[echo] for name, echo in echoes.items()}
        )

    def check(self, folder, recipe, flags=("--no-fallback",)):
        actual, expected = self.results(folder, recipe, *flags)
        assert_same(self.project.run("--device", "sim"), actual)
        wrong, calibrated = {}, reference(self.project.model, self.arrays)
        for name, allowed in self.steps.items():
            got, wanted = actual[name], expected[name]
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
            if wanted.dtype != F:
                np.testing.assert_array_equal(got, wanted, err_msg=name)
                continue
            step = np.ptp(np.append(wanted, 0)) / (255 if recipe == "8a8w" else 65535)
            # A rounded input can take the result out of the calibrated range, where it may saturate.
            held = np.clip(wanted, calibrated[name].min(), calibrated[name].max())
            nearest = np.clip(got, np.minimum(wanted, held), np.maximum(wanted, held))
            if (error := np.abs(got - nearest).max() / step) > allowed:
                wrong[name] = error
        assert wrong == {}


@RECIPES
def test_top_k(recipe, tmp_path):
    net = Cases()
    for shape, axis, count in [
        ((1, 8, 256), -1, 10),
        ((3, 50, 7), 1, 30),
        ((129, 5), 0, 129),
        ((70, 3), 1, 1),
        ((1, 140_001), 1, 100),  # in parts, with indices beyond 16 bits
        ((70_000, 2), 0, 3),
    ]:
        x = net.floats(*shape)
        for largest in (0, 1):
            values, indices = net.top(x, count, axis=axis, largest=largest)
            net.expect(values, indices, steps=2.1)  # The input's steps may be the wider.
    net.expect(net.top(net.given(np.zeros((2, 300), F)), 40)[1])
    net.check(tmp_path, recipe)


def test_a_detector_gives_the_classes_and_boxes_of_its_best_scores(tmp_path):
    net, cells, classes = Cases(), 1000, 80
    scores = net.Reshape(net.Transpose(net.floats(1, classes, cells), perm=[0, 2, 1]), [1, -1])
    best, places = net.top(scores, 50)
    cell = net.Div(places, np.int64(classes))
    boxes = net.GatherElements(net.floats(1, cells, 4), net.Tile(net.Unsqueeze(cell, [2]), [1, 1, 4]), axis=1)
    net.expect(best, boxes, net.Mod(places, np.int64(classes)), net.Sub(places, net.Mul(cell, np.int64(classes))))
    net.expect(as_floats := net.Cast(places, to=TensorProto.FLOAT), steps=0)
    net.expect(net.Cast(net.Div(as_floats, F(7)), to=TensorProto.INT32))
    net.check(tmp_path, "16a8w")


def test_integer_arithmetic_is_exact(tmp_path):
    net = Cases()
    ends = np.int32([0, 1, -1, 7, -80, 65536, 2**31 - 1, 1 - 2**31])
    a, b = (
        net.given(
            np.append(edge, net.random.integers(-(2**31), 2**31, 236) >> net.random.integers(0, 31, 236)).astype("i4")
        )
        for edge in (np.repeat(ends, 8), np.tile(ends, 8))
    )
    divisor = net.Where(net.Equal(b, np.int32(0)), np.int32(3), b)
    for op in ("Add", "Sub", "Mul", "Min", "Max", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        net.expect(getattr(net, op)(a, b), getattr(net, op)(np.int32(65536), a))
    net.expect(
        net.Div(a, divisor), net.Mod(a, divisor), net.Mod(a, divisor, fmod=1), net.Abs(a), net.Max(a, b, divisor)
    )
    net.expect(
        net.Cast(a, to=TensorProto.UINT8), net.Cast(divisor, to=TensorProto.BOOL), net.Less(divisor, np.int32(5))
    )
    net.expect(net.Add(net.Reshape(a, [3, 100]), np.int32([[-70_000], [1], [2**30]])))

    wide = net.Clip(net.given(np.int64([-(2**40), -3, 5, 99_999, 2**40])), np.int64(-100_000), np.int64(100_000))
    chosen = net.ArgMax(net.floats(5, 9), axis=1, keepdims=0)
    flags = net.Cast(net.Greater(wide, chosen), to=TensorProto.INT64)
    net.expect(net.Mul(wide, chosen), net.Concat(wide, chosen, flags, [2**20], axis=0), net.CumSum(flags, np.int64(0)))
    net.expect(net.Gather(wide, [4, 0, 0, 2]), net.Cast(net.Div(wide, np.int64(-7)), to=TensorProto.INT32))
    net.check(tmp_path, "8a8w")


def test_what_may_not_fit_32_bits_is_left_to_the_cpu(tmp_path):
    net = Cases()
    x, y = net.given(np.int64([1, 2**31, -(2**40)])), net.given(np.int64([1, 2**31 + 1, -(2**41)]))
    square = net.Cast(net.given(np.int32([3, 70_000, -9])), to=TensorProto.INT64)
    net.expect(
        net.Add(x, y), net.Less(x, y), net.Mul(square, square), net.Max(x, y), net.Min(square, np.int64(-(2**40)))
    )
    net.expect(net.Div(net.Cast(x, to=TensorProto.INT32), np.int32(2)))
    net.check(tmp_path, "8a8w", flags=())
    assert sum("may not fit 32 bits" in reason for reason in net.target["cpu_reasons"].values()) >= 6


@RECIPES
def test_gathers_by_computed_indices(recipe, tmp_path):
    net = Cases()
    image = net.MaxPool(net.floats(2, 8, 6, 7), kernel_shape=[1, 1])  # whose channels are zipped
    for axis, size in enumerate((2, 8, 6, 7)):
        net.expect(net.Gather(image, net.indices(-size, size, 2, 3), axis=axis))
        net.expect(net.GatherElements(image, net.indices(-size, size, 2, 5, 6, 3), axis=axis))
    net.expect(net.GatherElements(image, net.Expand(net.indices(0, 6, 1, 1, 4, 1), [2, 8, 4, 7]), axis=2))
    net.expect(net.GatherElements(image, net.random.integers(-7, 7, (1, 8, 6, 9)), axis=-1))
    net.expect(net.GatherElements(image, net.given(net.random.integers(-8, 8, (2, 3, 6, 7))), axis=1))
    net.expect(net.Gather(net.floats(70_000), net.indices(0, 70_000, 200)))
    net.expect(net.Gather(net.normal(50, 40), net.ArgMax(net.floats(30, 50), axis=1, keepdims=0)))
    net.expect(net.Gather(np.arange(40 * 33).reshape(40, 33) << 12, net.indices(0, 40, 9)))
    net.expect(
        net.GatherND(image, net.indices(-2, 2, 5, 3)), net.GatherND(image, net.indices(0, 6, 2, 4, 2), batch_dims=1)
    )
    net.expect(net.GatherND(image, net.indices(0, 2, 3, 1)), net.GatherND(image, [[[7, -1]], [[0, 2]]], batch_dims=1))
    actual, expected = net.results(tmp_path, recipe, "--no-fallback")
    assert_same(net.project.run("--device", "sim"), actual)
    for name in net.steps:  # They keep their data's steps, and only a constant's are new.
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=0.02 if recipe == "8a8w" else 1e-4)


def test_an_index_out_of_range_picks_the_last(tmp_path):
    net = Cases()
    indices = net.indices(0, 5, 3)
    rows, numbers = net.floats(5, 64), net.floats(5)
    net.expect(by_rows := net.Gather(rows, indices), by_elements := net.GatherElements(numbers, indices))
    net.expect(net.ScatterElements(numbers, indices, net.floats(3)))
    _, expected = net.results(tmp_path, "16a8w", "--no-fallback")
    np.savez(path := tmp_path / "wild.npz", **net.arrays | {"input0": np.int32([-5, 2**31 - 1, -(2**30)])})
    actual = net.project.run("--device", "sim", path=path)
    for name, source in ((by_rows, rows), (by_elements, numbers)):
        np.testing.assert_allclose(actual[name], net.arrays[source][[-1] * 3], atol=1e-3)
    assert actual.keys() == expected.keys()


@RECIPES
def test_scatters(recipe, tmp_path):
    net = Cases()
    data = net.floats(4, 6, 9)
    for reduction in ("none", "add", "max", "min"):
        net.expect(net.ScatterND(data, net.indices(-4, 4, 7, 2), net.floats(7, 9), reduction=reduction))
        for axis in (0, 2):
            updates = net.floats(3, 5, 8)
            net.expect(net.ScatterElements(data, net.indices(-4, 4, 3, 5, 8), updates, axis=axis, reduction=reduction))
    net.expect(net.ScatterND(data, [[3], [-4]], net.floats(2, 6, 9)))
    net.expect(net.ScatterND(np.zeros((4, 6), F), net.given(np.int64([[1, 2], [3, -1]])), F([1, 2])))
    net.expect(
        net.ScatterElements(
            np.zeros(5, np.int32), net.indices(0, 5, 40), np.full(40, 70_000, np.int32), reduction="add"
        )
    )
    net.check(tmp_path, recipe)


@RECIPES
def test_running_sums(recipe, tmp_path):
    net = Cases()
    x = net.given(net.normal(2, 5, 40, 33) + F(0.5))
    for axis, (exclusive, reverse) in enumerate(itertools.product((0, 1), repeat=2)):
        for along in (axis, -1):
            net.expect(net.CumSum(x, np.int64(along), exclusive=exclusive, reverse=reverse), steps=2)
    net.expect(net.CumSum(net.Cast(net.given(net.normal(1, 20, 30) > 0), to=TensorProto.FLOAT), np.int32(1)))
    net.check(tmp_path, recipe)


@RECIPES
def test_grid_sample(recipe, tmp_path):
    """No point is near a tie, but for the middle of the image. The grid goes several images out."""
    net = Cases()
    images = [net.floats(2, 37, 6, 10), net.floats(2, 3, 1, 4)]
    grid = net.given(F(np.append(net.random.uniform(-1.2, 1.2, 240), [0, 0, -4, 4] * 10).reshape(2, 7, 10, 2)))
    for mode, padding, aligns in itertools.product(("linear", "nearest"), ("zeros", "border", "reflection"), (0, 1)):
        # ONNX Runtime divides by zero to reflect in one row with aligned corners.
        for image in images[: 1 if aligns and padding == "reflection" else 2]:
            net.expect(net.GridSample(image, grid, mode=mode, padding_mode=padding, align_corners=aligns), steps=2.5)
    net.check(tmp_path, recipe)


@RECIPES
def test_the_peak_test(recipe, tmp_path):
    net = Cases()
    x = net.floats(1, 5, 20, 20)
    net.expect(net.Equal(net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4), x), net.Equal(x, net.ReduceMax(x, [1])))
    net.check(tmp_path, recipe)


def test_floats_of_different_tensors_are_compared_on_the_cpu(tmp_path):
    net = Cases()
    x = net.normal(50)
    net.expect(net.Equal(net.given(x), net.given(np.nextafter(x, F(9)))))
    actual, _ = net.results(tmp_path, "8a8w")
    assert not actual[next(iter(net.steps))].any()
    assert "rounding would make unequal values equal" in net.target["cpu_reasons"].values()


@RECIPES
def test_a_cast_to_uint8_truncates(recipe, tmp_path):
    net = Cases()
    x = net.given(F(np.append(np.add.outer(np.arange(255), [0, 0.1, 0.5, 0.9]), 255)))
    net.expect(pixels := net.Cast(x, to=TensorProto.UINT8))
    net.expect(net.Cast(net.Concat(pixels, pixels, axis=0), to=TensorProto.INT64))
    net.check(tmp_path, recipe)
