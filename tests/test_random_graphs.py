"""Seeded random graphs of all that hvx runs: close to ONNX Runtime, and the same bits on `sim` and `host`."""

import math

import numpy as np
import pytest

from harness import Net, Project, assert_same, reference, sqnr

SOC_OF_EACH_SKEL = ["QCS6490", "SM8450", "SM8550", "SM8650", "SM8750", "SA8797"]


class Grower:
    """Adds random nodes to a net. Each step takes a value and its shape, and gives the next."""

    def __init__(self, seed):
        self.net = Net(opset=21, seed=seed)

    def pick(self, low, high):
        return int(self.net.random.integers(low, high + 1))

    def choose(self, options):
        return options[self.pick(0, len(options) - 1)]

    def start(self, name):
        shape = [self.choose([1, 2, 3, 4, 5, 8, 12]) for _ in range(self.pick(1, 3))]
        shape.insert(self.pick(0, len(shape)), self.choose([6, 32, 35, 130]))
        return self.net.input(*shape, name=name), shape

    def axis(self, shape):
        return self.pick(0, len(shape) - 1)

    def grow(self, x, shape, steps, count):
        for _ in range(count):
            x, shape = (self.choose(steps) if math.prod(shape) < 40_000 else Grower.slice)(self, x, shape)
        return x, shape

    def transpose(self, x, shape):
        order = self.net.random.permutation(len(shape)).tolist()
        return self.net.Transpose(x, perm=order), [shape[axis] for axis in order]

    def reshape(self, x, shape):
        left, sizes = math.prod(shape), []
        for _ in range(self.pick(1, 3)):
            sizes.append(self.choose([size for size in range(1, left + 1) if left % size == 0]))
            left //= sizes[-1]
        return self.net.Reshape(x, [*sizes, left]), [*sizes, left]

    def slice(self, x, shape):
        axis, step = self.axis(shape), self.choose([1, 1, 1, 2, -1, -3])
        first = self.pick(0, shape[axis] - 1)
        end = self.pick(first + 1, shape[axis]) if step > 0 else -shape[axis] - 1
        return self.net.Slice(x, [first], [end], [axis], [step]), resized(
            shape, axis, len(range(shape[axis])[first:end:step])
        )

    def concat(self, x, shape):
        axis = self.axis(shape)
        size = self.pick(1, shape[axis])
        parts = [x, self.net.Slice(x, [-size], [shape[axis]], [axis])]
        return self.net.Concat(*parts[:: self.choose([1, -1])], axis=axis), resized(shape, axis, shape[axis] + size)

    def pad(self, x, shape):
        axis, mode = self.axis(shape), self.choose(["constant", "edge", "reflect"])
        pads = [self.pick(0, min(4, shape[axis] - 1)) for _ in range(2)]
        return self.net.Pad(x, pads, "", [axis], mode=mode), resized(shape, axis, shape[axis] + sum(pads))

    def gather(self, x, shape):
        axis = self.axis(shape)
        indices = self.net.random.integers(-shape[axis], shape[axis], self.pick(1, 9))
        return self.net.Gather(x, indices, axis=axis), resized(shape, axis, len(indices))

    def tile(self, x, shape):
        repeats = resized([1] * len(shape), self.axis(shape), self.pick(2, 3))
        return self.net.Tile(x, repeats), [size * count for size, count in zip(shape, repeats, strict=True)]

    def largest(self, x, shape):
        """A broadcast, there and back."""
        axes = [axis for axis in range(len(shape)) if self.pick(0, 1)] or [0]
        return self.net.Max(x, self.net.ReduceMin(self.net.Gather(x, np.roll(range(shape[0]), 1)), axes)), shape

    def as_planes(self, x, shape):
        """A pool of one changes no value, but needs its own form."""
        image = [1, shape[0], math.prod(shape[1:])] if len(shape) < 3 else [*shape[:2], math.prod(shape[2:])]
        return self.net.Reshape(self.net.MaxPool(self.net.Reshape(x, image), kernel_shape=[1]), shape), shape

    def linear(self, x, shape):
        size = self.pick(3, 40)
        y = self.net.MatMul(x, self.net.weights(size, shape[-1]).T.copy())
        return self.net.Add(y, self.net.normal(size)), [*shape[:-1], size]

    def activation(self, x, shape):
        return getattr(self.net, self.choose(["Gelu", "HardSwish", "Tanh", "Softplus", "LeakyRelu"]))(x), shape

    def gate(self, x, shape):
        mean = self.net.ReduceMean(x, [self.axis(shape)])
        return getattr(self.net, self.choose(["Mul", "Add", "Div"]))(x, self.net.Exp(self.net.Tanh(mean))), shape

    def norm(self, x, shape):
        axis = self.axis(shape)
        gain, offset = (self.net.normal(*shape[axis:]) for _ in range(2))
        return self.net.LayerNormalization(x, gain, offset, axis=axis, epsilon=0.1), shape

    def attend(self, x, shape):
        if shape[-2] > 150:
            return x, shape
        keys = self.net.Transpose(x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
        scores = self.net.Div(self.net.MatMul(x, keys), np.float32(shape[-1]))
        return self.net.MatMul(self.net.Softmax(scores), x), shape

    def resize(self, x, shape):
        sizes = resized(shape, len(shape) - 1, self.pick(2, 2 * shape[-1]))
        rows = self.net.Reshape(x, [math.prod(shape[:-1]), shape[-1]])
        y = self.net.Resize(rows, "", "", [math.prod(shape[:-1]), sizes[-1]], mode="linear")
        return self.net.Reshape(y, sizes), sizes


def resized(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


MOVES = [Grower.transpose, Grower.reshape, Grower.slice, Grower.concat, Grower.pad, Grower.gather, Grower.tile]
SUMS = [Grower.linear, Grower.activation, Grower.gate, Grower.norm, Grower.attend, Grower.resize]


def run_everywhere(project, seed, *options):
    soc = SOC_OF_EACH_SKEL[seed % 6]
    assert project.compile(*options, soc=soc)["targets"][0]["cpu_nodes"] == []
    actual = project.run("--device", "host")
    assert_same(project.run("--device", "sim", "--threads", seed % 8 + 1), actual)
    return actual


@pytest.mark.parametrize("seed", range(6))
def test_moving_data_changes_no_value(seed, tmp_path):
    grower = Grower(seed)
    outputs, echoes = {}, {}
    for number in range(16):
        x, shape = grower.start(f"x{number}")
        echoes[x] = grower.net.Identity(x)
        first = len(grower.net.nodes)
        x, shape = grower.grow(x, shape, [*MOVES, Grower.as_planes, Grower.as_planes, Grower.largest], 6)
        x, shape = grower.as_planes(x, shape)
        outputs[x] = [node.output[0] for node in grower.net.nodes[first:]]
    project = Project(tmp_path, grower.net, *outputs, *echoes.values(), samples=[grower.net.sample()])
    actual = run_everywhere(project, seed, "--quant", ["8a8w", "16a8w"][seed % 2])

    expected = reference(project.model, {name: actual[echo] for name, echo in echoes.items()})
    steps = {node["output"]["name"]: node["output"]["scale"] for node in project.nodes()}
    for name, values in outputs.items():
        # Max, and a padded or joined tensor, may have an encoding of their own. Each costs half of its step.
        allowed = sum({steps[value] for value in values if value in steps}) / 2
        assert np.abs(actual[name] - expected[name]).max() <= 1.02 * allowed, name


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_follow_float(seed, tmp_path):
    grower = Grower(seed)
    outputs = [grower.grow(*grower.start(f"x{number}"), MOVES + SUMS * 2, 7)[0] for number in range(4)]
    project = Project(tmp_path, grower.net, *outputs)
    mixed = ["8a8w", *(word for digit in "02468" for word in ("--quant-node", f"*{digit}=16a16w"))]
    recipe, least = [(["8a8w"], 22), (["16a16w"], 55), (mixed, 22)][seed // 2 % 3]
    actual = run_everywhere(project, seed, "--quant", *recipe)
    for name, expected in reference(project.model, project.samples[0]).items():
        assert sqnr(actual[name], expected) > least, name
