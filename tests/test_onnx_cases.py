"""ONNX's own operator test cases on the hvx and qnn engines, through the command line. Many share each model.

A case's parameters become constants, and its own input is the calibration set. A step is the range of the case's own
output, with zero, over 255 or 65535. The result is compared with what ONNX's reference evaluator makes of the input as
Hexane quantised it, and weights are put on an 8-bit grid beforehand, so all that is left is the op's own rounding.
"""

import importlib
import itertools
import json
import warnings
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest
from onnx import compose, helper, numpy_helper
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
# QNN's 16-bit kernels are good to about a thousandth of a range.
USUAL_QNN_STEPS = (2, 100)
QNN_STEPS = {
    "MatMul": (2, 400),  # On v68, 16a8w gives the second operand 8 bits.
    "Pow": (4, 100),  # The exponents are quantised.
    "Clip": (4, 100),
    "Tan": (3, 100),
}

# How the names start of the float cases that qnn may leave to the CPU.
NOT_ON_QNN = """
    acos asinh atanh celu cosh erf expm1 log1p shrink sinh softsign tan prelu_example clip_min_greater_than_max
    clip_outbounds matmul_1d_3d
    max_one_input min_one_input sum_one_input mean_one_input softmax_large_number logsoftmax_large_number argm
    reduce_l1 reduce_log_sum reduce_prod reduce_sum_square reduce_sum_empty_axes
    group_normalization layer_normalization rms_normalization
    resize wrap_pad negative_pad constant_pad_axes constant_pad_negative_axes spacetodepth_crd
    convtranspose_dilations convtranspose_kernel_shape convtranspose_output_shape convtranspose_pad
"""
# A probability can reach 0 and 1 whatever the sample showed, and so its logits can reach these.
PROBABILITIES = {"HardSigmoid", "Sigmoid", "Softmax"}
SURE_LOGITS = [-8, 8]

BATCH = 64
DEVICES = {"hvx": "host", "qnn": "sim"}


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

    @property
    def echoed(self):
        return [name for name, x in self.data.items() if self.has_range and x.dtype.kind == "f"]

    def room_for(self, name):
        """What an input's encoding holds besides the sample."""
        op, x = self.node.op_type, self.inputs[name]
        if op == "MatMul" and name == self.node.input[1]:
            return -x  # It is symmetric.
        if op in ("ArgMax", "ArgMin"):  # Any class can beat the best that the sample showed.
            low, high = extent(x)
            return high + (high - low) / 8 if op == "ArgMax" else low - (high - low) / 8
        return SURE_LOGITS if op in PROBABILITIES else []

    def runs_on_onnx_runtime(self):
        try:
            reference(self.model(), self.data)
        except Exception:  # Its errors have no base of their own.
            return False
        return True

    def model(self, echoed=()):
        """Passing an input straight out, as NAME_seen, shows how it was quantised."""

        def ports(arrays):
            return [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in arrays.items()
            ]

        nodes = [self.node, *(helper.make_node("Identity", [name], [f"{name}_seen"], "echo") for name in echoed)]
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


def collect(modules):
    """The cases of these modules, and of all that were collected before."""
    with warnings.catch_warnings(action="ignore"):
        for module in modules.split():
            importlib.import_module(f"{onnx_cases.__name__}.{module}")
    for source in onnx_cases._NodeTestCases:
        if "_expanded" in source.name:
            continue
        graph = source.model.graph
        inputs, outputs = (
            {port.name: np.asarray(x) for port, x in zip(ports, arrays, strict=True)}
            for ports, arrays in zip((graph.input, graph.output), source.data_sets[0], strict=True)
        )
        graph.node[0].name = "op"
        case = Case(
            source.name.removeprefix("test_"), graph.node[0], source.model.opset_import[0].version, inputs, outputs
        )
        yield case
        if case.name.startswith(ALSO_AS_FLOAT32) and case.has_range and not case.belongs_on_npu:
            yield case.as_float32()


CASES = list(collect(MODULES))


def extent(x):
    return min(float(x.min()), 0), max(float(x.max()), 0)


def step_of(x, bits):
    return (np.ptp(extent(x)) or 1) / (2**bits - 1)


def joined(cases):
    """One model, in which all the names of each case start with the case's."""
    models = [compose.add_prefix(case.model(case.echoed), f"{case.name}.") for case in cases]
    for number, node in enumerate(node for model in models for node in model.graph.node):
        node.name += str(number)
    for model in models[1:]:
        models[0].graph.MergeFrom(model.graph)
    return models[0]


def save_inputs(path, cases):
    np.savez(path, **{f"{case.name}.{name}": x for case in cases for name, x in case.data.items()})


def compile_cases(cases, engine, recipe, folder):
    onnx.save(joined(cases), folder / "model.onnx")
    save_inputs(folder / "input.npz", cases)
    options = ["--soc", "SA8295", "--engine", engine, "--quant", recipe, "--calib", "input.npz", "--json"]
    return hexane("compile", "model.onnx", *options, status=(0, 1), cwd=folder)


def run_cases(device, folder, sample="input.npz", status=0):
    return hexane("run", "model.hxn", sample, "--device", device, "-o", device, status=status, cwd=folder)


def result_of(case, name, folder):
    return np.load(folder / f"Result_0/{case.name}.{name}.npy")


@dataclass
class Result:
    case: Case
    engine: str
    bits: int
    on_cpu: bool
    seen: dict[str, np.ndarray]
    actual: dict[str, np.ndarray]

    def check(self):
        for name, wanted in self.case.outputs.items():
            assert (self.actual[name].dtype, self.actual[name].shape) == (wanted.dtype, wanted.shape), name
        if self.on_cpu and self.case.belongs_on_npu:
            assert self.engine == "qnn" and self.case.name.startswith(tuple(NOT_ON_QNN.split())), "it ran on the CPU"
        if not self.seen or (self.on_cpu and self.engine == "hvx"):
            self.assert_exact()
        else:
            self.assert_inputs_rounded()
            self.assert_within_steps()

    def assert_exact(self):
        """By the tolerance of ONNX's own runner, which for integers is none."""
        for name, wanted in self.case.outputs.items():
            rtol = 1e-3 if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(self.actual[name], wanted, rtol=rtol, atol=1e-7, err_msg=name)

    def assert_inputs_rounded(self):
        for name, x in self.seen.items():
            given = self.case.inputs[name]
            step = step_of(np.append(given, self.case.room_for(name)), self.bits)
            assert np.abs(x - given).max() <= 0.51 * step + np.finfo(x.dtype).eps * np.abs(x).max(), name

    def steps_allowed(self, output):
        op, wide = self.case.node.op_type, self.bits == 16
        steps = STEPS.get(f"{op}.{output}", STEPS.get(op, USUAL_STEPS))[wide]
        return steps if self.engine == "hvx" else max(steps, QNN_STEPS.get(op, USUAL_QNN_STEPS)[wide])

    def assert_within_steps(self):
        case = self.case
        for name, wanted in case.evaluate(case.data | self.seen).items():
            actual = self.actual[name]
            if wanted.dtype.kind != "f":
                np.testing.assert_array_equal(actual, wanted, err_msg=name)
                continue
            # A rounded input can take the result out of the calibrated range, where it may saturate, or out of the
            # function's domain, where nothing is right.
            held = np.clip(wanted, *extent(case.outputs[name]))
            nearest = np.clip(actual, np.minimum(wanted, held), np.maximum(wanted, held))
            differs = ~np.isnan(wanted) & (actual != nearest)
            step = step_of(np.append(case.outputs[name], case.node.op_type in PROBABILITIES), self.bits)
            errors = np.abs(actual[differs] - nearest[differs]) / step
            assert errors.max(initial=0) <= self.steps_allowed(name), f"{name} is {errors.max():.2f} steps out"


def assert_right(cases, engine, bits, folder, record_property):
    compiled = compile_cases(cases, engine, f"{bits}a8w", folder)
    assert compiled.returncode == 0, compiled.stderr
    run_cases("host", folder)
    seen = {
        case.name: {name: result_of(case, f"{name}_seen", folder / "host") for name in case.echoed} for case in cases
    }
    if engine == "qnn":  # It is given the inputs on their steps, since it may round a near-tie the other way.
        save_inputs(folder / "seen.npz", [replace(case, inputs=case.inputs | seen[case.name]) for case in cases])
        run_cases("sim", folder, "seen.npz")
    on_cpu = {
        name.split(".")[0] for name in json.loads(compiled.stdout)["targets"][0]["cpu_nodes"] if ".echo" not in name
    }
    record_property("on_cpu", len(on_cpu))
    record_property("on_npu", len(cases) - len(on_cpu))
    wrong = []
    for case in cases:
        actual = {name: result_of(case, name, folder / DEVICES[engine]) for name in case.outputs}
        try:
            Result(case, engine, bits, case.name in on_cpu, seen[case.name], actual).check()
        except AssertionError as error:
            wrong.append(f"{case.name}: {str(error).strip().splitlines()[0]}")
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)


def batches(cases):
    """A model has only one opset."""
    groups = itertools.groupby(sorted(cases, key=lambda case: case.opset), lambda case: case.opset)
    lists = [list(group) for _, group in groups]
    chosen = [group[start : start + BATCH] for group in lists for start in range(0, len(group), BATCH)]
    return pytest.mark.parametrize("cases", chosen, ids=lambda cases: f"opset{cases[0].opset}-{cases[0].name}")


OTHER_CASES = [case for case in CASES if not case.belongs_on_npu]
UNRUNNABLE = {case.name for case in OTHER_CASES if not case.runs_on_onnx_runtime()}
ENGINES = pytest.mark.parametrize("engine", ["hvx", pytest.param("qnn", marks=pytest.mark.qairt)])


@ENGINES
@pytest.mark.parametrize("bits", [8, 16], ids=["8a8w", "16a8w"])
@batches(case for case in CASES if case.belongs_on_npu)
def test_float_cases_are_right_within_steps(cases, bits, engine, tmp_path, record_property):
    assert_right([case.with_8_bit_weights() for case in cases], engine, bits, tmp_path, record_property)


@ENGINES
@batches(case for case in OTHER_CASES if case.name not in UNRUNNABLE)
def test_other_cases_are_right(cases, engine, tmp_path, record_property):
    assert_right(cases, engine, 8, tmp_path, record_property)


@ENGINES
@pytest.mark.parametrize("case", [case for case in OTHER_CASES if case.name in UNRUNNABLE], ids=lambda case: case.name)
def test_a_case_that_onnx_runtime_lacks_is_refused_or_right(case, engine, tmp_path, record_property):
    last = compile_cases([case], engine, "8a8w", tmp_path)
    if last.returncode == 0:
        last = run_cases(DEVICES[engine], tmp_path, status=(0, 1))
    if last.returncode == 0:
        assert_right([case], engine, 8, tmp_path, record_property)
    else:
        assert "error" in last.stderr
        record_property("refused", 1)
