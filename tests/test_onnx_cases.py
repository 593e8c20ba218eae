"""ONNX's own operator test cases on the hvx engine, through the command line.

A case's parameters become constants, and its own input is the calibration set. A step is the range of the case's own
output, with zero, over 255 or 65535. The result is compared with what ONNX's reference evaluator makes of the input as
Hexane quantised it, and weights are put on an 8-bit grid beforehand, so all that is left is the op's own rounding.
"""

import importlib
import json
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as onnx_cases
from onnx.reference import ReferenceEvaluator

from harness import hexane, reference

# The modules of onnx.backend.test.case.node. Importing one runs its cases' generators; importing all takes long.
MODULES = """
    conv convtranspose matmul gemm add sub mul div max min sum mean prelu
    abs acos acosh asin asinh atan atanh ceil celu clip cos cosh elu erf exp expm1 floor gelu hardsigmoid hardswish
    leakyrelu log log1p mish neg pow reciprocal relu round selu shrink sigmoid sign sin sinh softplus softsign sqrt
    swish tan tanh thresholdedrelu
    softmax logsoftmax layernormalization rmsnormalization groupnormalization instance_normalization
    reduce_log_sum reduce_log_sum_exp reducel1 reducel2 reducemax reducemean reducemin reduceprod reducesum
    reducesumsquare argmax argmin
    resize concat split slice pad transpose gather where expand tile depthtospace spacetodepth
"""

# Every input of these is data. Of any other op only the first is, and the rest are parameters.
ALL_DATA = {"Add", "Concat", "Div", "MatMul", "Max", "Mean", "Min", "Mul", "Sub", "Sum", "Where"}

# ONNX has ReduceLogSumExp only in float64, and most of Pad's modes only in integers.
ALSO_AS_FLOAT32 = ("edge_pad", "reflect_pad", "wrap_pad", "reduce_log_sum_exp")

# The error allowed, in steps, at 8 and at 16 bits. At 16, the kernels' own tables and multipliers begin to show.
USUAL_STEPS = (1, 3)
# Ops that round more than once.
STEPS = {
    "PRelu": (2, 3),  # The slopes are quantised.
    "Sum": (1.5, 3),  # Partial sums are.
    "Mean": (2, 3),
    "ReduceProd": (9, 3),  # Rounded inputs take partial products a little beyond what the lone sample showed.
    "LayerNormalization": (1, 4),  # It rounds to 16 bits before the gain.
    "LayerNormalization.InvStdDev": (1, 11),  # A small variance has few of its 16 bits.
}


@dataclass(frozen=True)
class Case:
    name: str
    node: onnx.NodeProto
    opset: int
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]

    @property
    def data(self):
        return self.inputs if self.node.op_type in ALL_DATA else {self.node.input[0]: self.inputs[self.node.input[0]]}

    @property
    def has_range(self):
        """Whether there is anything to calibrate on."""
        return all(x.size and np.isfinite(x).all() for x in (*self.data.values(), *self.outputs.values()))

    @property
    def belongs_on_npu(self):
        operands = list(self.data.values())[self.node.op_type == "Where" :]
        if self.node.op_type == "Pow" and self.inputs[self.node.input[1]].size > 1:
            return False  # It is not one function of one input.
        return self.has_range and all(x.dtype == np.float32 and x.ndim <= 5 for x in operands)

    def model(self, echoed=()):
        """Passing an input straight out, as NAME_seen, shows how it was quantised."""

        def ports(arrays):
            return [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in arrays.items()
            ]

        nodes = [self.node, *(helper.make_node("Identity", [name], [f"{name}_seen"]) for name in echoed)]
        outputs = self.outputs | {f"{name}_seen": self.inputs[name] for name in echoed}
        constants = [numpy_helper.from_array(x, name) for name, x in self.inputs.items() if name not in self.data]
        graph = helper.make_graph(nodes, self.name, ports(self.data), ports(outputs), constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def evaluate(self, data):
        with np.errstate(all="ignore"):
            return dict(
                zip(self.outputs, map(np.asarray, ReferenceEvaluator(self.model()).run(None, data)), strict=True)
            )

    def with_inputs(self, inputs):
        case = replace(self, inputs=self.inputs | inputs)
        return replace(case, outputs=case.evaluate(case.data))

    def with_8_bit_weights(self):
        op = self.node.op_type
        if op not in ("Conv", "ConvTranspose", "Gemm") or not self.belongs_on_npu:
            return self
        weights = self.inputs[name := self.node.input[1]]
        transposed = any(attribute.name == "transB" and attribute.i for attribute in self.node.attribute)
        output_axis = 0 if op == "Conv" or transposed else 1
        step = np.abs(weights).max(tuple(np.delete(range(weights.ndim), output_axis)), keepdims=True) / 127
        return self.with_inputs({name: np.round(weights / step) * step})

    def as_float32(self):
        operands = {name: x.astype(np.float32) for name, x in self.data.items()}
        return replace(self, name=f"{self.name}_as_float32").with_inputs(operands)


def collect():
    with warnings.catch_warnings(action="ignore"):
        for module in MODULES.split():
            importlib.import_module(f"{onnx_cases.__name__}.{module}")
    for source in onnx_cases._NodeTestCases:
        if "_expanded" in source.name:
            continue
        graph = source.model.graph
        inputs, outputs = (
            {port.name: np.asarray(x) for port, x in zip(ports, arrays, strict=True)}
            for ports, arrays in zip((graph.input, graph.output), source.data_sets[0], strict=True)
        )
        case = Case(
            source.name.removeprefix("test_"), graph.node[0], source.model.opset_import[0].version, inputs, outputs
        )
        yield case
        if case.name.startswith(ALSO_AS_FLOAT32) and case.has_range and not case.belongs_on_npu:
            yield case.as_float32()


CASES = list(collect())


def extent(x):
    return min(float(x.min()), 0), max(float(x.max()), 0)


def step_of(x, bits):
    return (np.ptp(extent(x)) or 1) / (2**bits - 1)


class Trial:
    """A case, compiled."""

    def __init__(self, case, bits, folder):
        self.case, self.bits, self.folder = case, bits, folder
        self.echoed = [name for name, x in case.data.items() if case.has_range and x.dtype.kind == "f"]
        model, self.sample, self.package = folder / "model.onnx", folder / "input.npz", folder / "model.hxn"
        onnx.save(case.model(self.echoed), model)
        np.savez(self.sample, **case.data)
        options = ["--soc", "SA8295", "--quant", f"{bits}a8w", "--calib", self.sample, "-o", self.package, "--json"]
        self.compiled = hexane("compile", model, *options, status=(0, 1))

    def cpu_nodes(self):
        assert self.compiled.returncode == 0, self.compiled.stderr
        return json.loads(self.compiled.stdout)["targets"][0]["cpu_nodes"]

    @cached_property
    def ran(self):
        return hexane("run", self.package, self.sample, "--device", "host", "-o", self.folder, status=(0, 1))

    def refusal(self):
        last = self.compiled if self.compiled.returncode != 0 else self.ran
        return last.stderr if last.returncode != 0 else None

    def run(self):
        assert self.refusal() is None
        actual = {file.stem: np.load(file) for file in (self.folder / "Result_0").iterdir()}
        for name, wanted in self.case.outputs.items():
            assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        return actual

    def assert_exact(self):
        """By the tolerance of ONNX's own runner, which for integers is none."""
        actual = self.run()
        for name, wanted in self.case.outputs.items():
            rtol = 1e-3 if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual[name], wanted, rtol=rtol, atol=1e-7, err_msg=name)

    def assert_within_steps(self):
        actual, case = self.run(), self.case
        seen = {name: actual[f"{name}_seen"] for name in self.echoed}
        for name, x in seen.items():
            given = case.inputs[name]
            symmetric = case.node.op_type == "MatMul" and name == case.node.input[1]
            step = step_of(np.stack([given, -given]) if symmetric else given, self.bits)
            assert np.abs(x - given).max() <= 0.51 * step + np.finfo(x.dtype).eps * np.abs(x).max(), name

        op = case.node.op_type
        for name, wanted in case.evaluate(case.data | seen).items():
            allowed = STEPS.get(f"{op}.{name}", STEPS.get(op, USUAL_STEPS))[self.bits == 16]
            if wanted.dtype.kind != "f":
                np.testing.assert_array_equal(actual[name], wanted, err_msg=name)
                continue
            # A rounded input can take the result out of the calibrated range, where it may saturate, or out of the
            # function's domain, where nothing is right.
            held = np.clip(wanted, *extent(case.outputs[name]))
            nearest = np.clip(actual[name], np.minimum(wanted, held), np.maximum(wanted, held))
            errors = np.abs(actual[name] - nearest)[~np.isnan(wanted)] / step_of(case.outputs[name], self.bits)
            assert errors.max() <= allowed, f"{name} is {errors.max():.2f} steps out:\n{actual[name]}\nfor\n{wanted}"


def cases(on_npu):
    chosen = [case for case in CASES if case.belongs_on_npu == on_npu]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.name)


@pytest.mark.parametrize("bits", [8, 16], ids=["8a8w", "16a8w"])
@cases(on_npu=True)
def test_float_case_runs_on_the_npu(case, bits, tmp_path):
    trial = Trial(case.with_8_bit_weights(), bits, tmp_path)
    assert trial.cpu_nodes() == []
    trial.assert_within_steps()


@cases(on_npu=False)
def test_other_case_is_never_silently_wrong(case, tmp_path):
    trial = Trial(case, 8, tmp_path)
    if refusal := trial.refusal():
        assert "error" in refusal
        with pytest.raises(Exception, match=r"ONNXRuntimeError|type"):  # Its errors have no base of their own.
            reference(case.model(), case.data)
        return
    if trial.cpu_nodes() or not trial.echoed:
        trial.assert_exact()
    else:
        trial.assert_within_steps()
