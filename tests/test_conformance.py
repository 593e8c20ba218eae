"""Each engine lowers or refuses every op and every attribute of the op table. It passes over none.

The table gives the requirements: each op, and each attribute at a value other than its default; for a mode, at each
such value. A case meets one only if ONNX Runtime's result without the attribute lies well outside the bound, so an
engine that ignored the attribute would fail. Cases come from here, from test_ops.py and from ONNX's own node tests.

A step is the range of a case's output, with zero, over 65535. The reference is given the inputs as Hexane quantised
them. A node that an engine refuses runs on the CPU, with a reason, and must be as right.
"""

import copy
import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, compose, helper

import test_families
import test_onnx_cases
import test_ops
from harness import Net, Project, error_of, reference
from test_ops import unary

ROOT = Path(__file__).parents[1]
F = np.float32
OPSETS = [24, 28]  # A case takes the first in which ONNX Runtime has it, so that nearly all can share one model.
MICROSOFT = {"domain": "com.microsoft"}


def read_op_table():
    """The names of each op's attributes. Long lists are constants in ops.cc."""
    constants = dict(re.findall(r'(k\w+) =\s*((?:"[^"]*"\s*)+);', (ROOT / "compiler/ir/ops.cc").read_text()))
    text = (ROOT / "compiler/ir/ops.inc").read_text()
    rows = re.findall(r'^HEXANE_OP\((\w+),[^,]+,\s*("[^"]*"|k\w+),', text, re.MULTILINE)
    assert len(rows) == text.count("\nHEXANE_OP(") > 100
    return {op: re.findall(r"\w+", names if '"' in names else constants[names]) for op, names in rows}


TABLE = read_op_table()
DECODER_OPS = {"Rope", "CachedAttention", "CausalConv", "GatedDeltaRule"}
# The attributes of those that a checkpoint sets, each with the case of test_families.py that would show it ignored.
SET_BY_FAMILIES = {"CachedAttention.window": "the window", "Rope.short_context": "longrope's long factors"}
OWN_OPS = {*DECODER_OPS, "CameraFrame"}  # No ONNX model has these. test_camera.py covers the last.
# What a node holds in its window, and so its row leaves out.
WINDOW = ["auto_pad", "dilations", "pads", "strides"]
WINDOWS = {"Conv": WINDOW, "MaxPool": [*WINDOW, "ceil_mode"], "AveragePool": [*WINDOW, "ceil_mode"]}
# ONNX's types that are not their op's name.
OPS_OF_TYPES = {"Gemm": "Linear", "SkipSimplifiedLayerNormalization": "SkipRMSNormalization", "FastGelu": "BiasGelu"}

# The values of each mode, but for its default. ONNX lists them only in prose. By op and attribute, or by attribute.
MODES = {
    "approximate": ["tanh"],
    "auto_pad": ["SAME_UPPER", "SAME_LOWER"],  # VALID means no pads, as the default does.
    "coordinate_transformation_mode": [
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ],
    "direction": ["LEFT", "RIGHT"],
    "keep_aspect_ratio_policy": ["not_larger", "not_smaller"],
    "nearest_mode": ["round_prefer_ceil", "floor", "ceil"],
    "qk_matmul_output_mode": [1, 2, 3],
    "reduction": ["add", "mul", "max", "min"],  # "mean" has a test of its own.
    "round_mode": ["down", "nearest"],
    "to": [TensorProto.FLOAT, TensorProto.INT32, TensorProto.UINT8, TensorProto.BOOL],  # A type of each kind.
    "DepthToSpace.mode": ["CRD"],
    "GridSample.mode": ["nearest", "cubic"],
    "GridSample.padding_mode": ["border", "reflection"],
    "GRU.direction": ["reverse", "bidirectional"],
    "LSTM.direction": ["reverse", "bidirectional"],
    "Pad.mode": ["reflect", "edge", "wrap"],
    "Resize.mode": ["linear", "cubic"],
    "SpaceToDepth.mode": ["CRD"],
}
# Attributes that cannot take a result outside the bound. Each still has a case that sets it.
HARMLESS = {
    "kernel_shape": "it repeats the shape of the weights",
    "sorted": "without it any order is right, the sorted one too",
    "stash_type": "it is the precision of a sum on the way",
    "softmax_precision": "it is the precision of a sum on the way",
    "precision": "it is the precision of a division on the way",
    "DequantizeLinear.output_dtype": "ONNX Runtime takes only the type of the scale, which is the default",
    "CachedAttention.score_range": "calibration writes it, to choose an encoding",
    "CachedAttention.query_length": "calibration writes it, to choose an encoding",
}
# Hexane has no float8 values, so import gathers the nodes around one into an opaque node.
FLOAT8_ONLY = {"Cast round_mode=down", "Cast round_mode=nearest", "Cast saturate", "QuantizeLinear saturate"}

# The error allowed, in steps. QNN's 16-bit kernels are good to about a thousandth of a range.
STEPS = {"hvx": 12, "qnn": 100, "cpu": 1}
DEVICES = {"hvx": "host", "qnn": "sim", "cpu": "host"}
ENGINES = pytest.mark.parametrize("engine", ["hvx", pytest.param("qnn", marks=pytest.mark.qairt), "cpu"])


def lookup(table, op, attribute):
    return table.get(f"{op}.{attribute}", table.get(attribute))


@dataclass(frozen=True)
class Requirement:
    op: str
    attribute: str = ""
    value: object = None  # None stands for any but the default.

    def __str__(self):
        return f"{self.op} {self.attribute}".strip() + ("" if self.value is None else f"={self.value}")


REQUIREMENTS = [
    Requirement(op, attribute, value)
    for op, attributes in TABLE.items()
    if op not in OWN_OPS
    for attribute in ["", *attributes, *WINDOWS.get(op, [])]
    for value in lookup(MODES, op, attribute) or [None]
]


def attributes_of(node):
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    implied = {"approximate": "tanh"} if node.op_type == "FastGelu" else {}
    return implied | {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def steps_between(actual, expected):
    """The largest error of any output. Only floats may differ at all."""
    worst = 0.0
    for name, wanted in expected.items():
        given = actual[name]
        if (given.dtype, given.shape) != (wanted.dtype, wanted.shape):
            return np.inf
        if not np.array_equal(given, wanted, equal_nan=True):
            if wanted.dtype.kind != "f" or not np.isfinite(given - wanted).all():
                return np.inf
            worst = max(worst, np.abs(given - wanted).max() / test_onnx_cases.step_of(wanted, 16))
    return worst


def result_or_none(model, inputs):
    try:
        return reference(model, inputs)
    except Exception:  # ONNX Runtime's errors have no base of their own.
        return None


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    subject: str  # The first output of the node under test.

    @functools.cached_property
    def node(self):
        return next(node for node in self.model.graph.node if node.output[0] == self.subject)

    @functools.cached_property
    def op(self):
        op = OPS_OF_TYPES.get(self.node.op_type, self.node.op_type)
        return op if op in TABLE else "Opaque"

    @property
    def opset(self):
        return next(entry.version for entry in self.model.opset_import if not entry.domain)

    @functools.cached_property
    def expected(self):
        return result_or_none(self.model, self.inputs)

    def without(self, attribute):
        case = replace(self, model=copy.deepcopy(self.model))
        node = case.node
        if node.op_type == "FastGelu":
            node.op_type = "BiasGelu"
        else:
            node.attribute.remove(next(entry for entry in node.attribute if entry.name == attribute))
        return case

    def sets(self, requirement):
        if self.op != requirement.op or not requirement.attribute:
            return self.op == requirement.op
        value = attributes_of(self.node).get(requirement.attribute)
        return value is not None and requirement.value in (None, value)

    def meets(self, requirement):
        if not self.sets(requirement) or self.expected is None:
            return False
        if not requirement.attribute or lookup(HARMLESS, self.op, requirement.attribute):
            return True
        # Twice the bound, so that no result is within it of both. Some models mean nothing without the attribute.
        ignored = self.without(requirement.attribute).expected
        return ignored is None or steps_between(ignored, self.expected) > 2 * max(STEPS.values())


def built(name, build, opset):
    """`build` returns the output of the node under test."""
    net = Net(opset)
    net.given = {}
    subject = build(net)
    model = net.model(*filter(None, net.nodes[-1].output))
    return Case(re.sub(r"\W", "_", name), model, net.sample() | net.given, subject)


def given(net, array, name="x"):
    """An input that is not left to chance."""
    net.given[name] = array
    return net.input(*array.shape, name=name, dtype=array.dtype)


def binary(op, **attributes):
    """The operands are whole numbers, so that some are equal."""

    def build(net):
        operands = (given(net, F(net.random.integers(-4, 5, (4, 8))), name) for name in "xy")
        return getattr(net, op)(*operands, **attributes)

    return build


def logic(op, names="xy"):
    return lambda net: getattr(net, op)(*(given(net, net.normal(4, 8) > 0, name) for name in names))


def tail(net):
    """Where Gelu is small, its approximation shows."""
    return given(net, np.linspace(-4, -2.5, 32, dtype=F).reshape(4, 8))


def norm(op, parameters, **attributes):
    return unary(op, (2, 4, 4), *[F([1, 0.2, 0.6, 0.8])] * parameters, **attributes)


def signs(net, name, *shape):
    """For a product's second operand, to which QNN gives only 8 bits."""
    return given(net, np.sign(net.normal(*shape)), name)


def attention(*mask, queries=(1, 2, 4, 8), keys=(1, 2, 4, 8), **attributes):
    return lambda n: n.Attention(n.input(*queries), signs(n, "k", *keys), signs(n, "v", *keys), *mask, **attributes)


def with_outputs(build, *names):
    def extended(net):
        first = build(net)
        net.nodes[-1].output.extend(names)
        return first

    return extended


def then_cast(build, to):
    """For a result of a type that cannot be an output."""

    def extended(net):
        subject = build(net)
        net.Cast(subject, to=to)
        return subject

    return extended


def to_float8(op, values, *constants, **attributes):
    return then_cast(lambda n: getattr(n, op)(given(n, F(values)), *constants, **attributes), TensorProto.FLOAT)


def choice(op, **attributes):
    """Each row and each column has a tie. QNN cannot return int64."""
    values = F([[2, 2, -1, -1], [-1, 2, 2, -1], [-1, -1, 2, 2], [2, -1, -1, 2], [0, 1, 1, 0]])
    return then_cast(lambda n: getattr(n, op)(given(n, values), **attributes), TensorProto.INT32)


def quantise(*constants, **attributes):
    """No input is near a tie."""
    return lambda n: n.QuantizeLinear(given(n, np.arange(-16, 16, dtype=F) + F(0.1)), F(0.5), *constants, **attributes)


def of_infinities(op, **attributes):
    """No sample may hold an infinity or a NaN, so a Div makes them."""
    return lambda n: getattr(n, op)(n.Div(given(n, F([-1, 0, 1, 2])), F([0, 0, 0, 1])), **attributes)


def skip_norm(op):
    return lambda n: getattr(n, op)(n.input(1, 4, 8), n.input(1, 4, 8, name="y"), n.normal(8), epsilon=2.0, **MICROSOFT)


def resize(sizes, **attributes):
    return unary("Resize", (1, 2, 4, 6), "", "", [1, 2, *sizes], **attributes)


def scatter(op, indices, **attributes):
    return lambda n: getattr(n, op)(n.input(4, 4), indices, n.input(3, 4, name="y"), **attributes)


def grid_sample(**attributes):
    """Some points are outside the image, and none is near a tie."""
    points = F(np.arange(-16, 16).reshape(1, 4, 4, 2) * 3 + 1) / 32
    return lambda n: n.GridSample(n.input(1, 2, 3, 3), points, **attributes)


def recurrent(op, **attributes):
    rows, directions = 5 * (3 + (op == "LSTM")), 1 + (attributes.get("direction") == "bidirectional")

    def build(net):
        weights = [np.sign(net.normal(directions, rows, size)) / 2 for size in (4, 5)]
        return getattr(net, op)(net.input(3, 2, 4), *weights, hidden_size=5, **attributes)

    return build


SCATTERS = {"ScatterND": [[1], [3], [1]], "ScatterElements": [[1] * 4, [3, 0, 2, 3], [1] * 4]}


# What the other sources lack, or have in a form that shows too little.
OWN_CASES = {
    "opaque": unary("LRN", (1, 4, 3, 3), size=3, alpha=1.0),
    "tan": lambda n: n.Tan(given(n, np.linspace(-1, 1, 32, dtype=F))),
    "gelu tail": lambda n: n.Gelu(tail(n), approximate="tanh"),
    "bias gelu": lambda n: n.BiasGelu(n.input(4, 8), n.normal(8), **MICROSOFT),
    "bias gelu tail": lambda n: n.FastGelu(tail(n), np.full(8, 0.25, F), **MICROSOFT),
    "quick gelu": unary("QuickGelu", (4, 8), alpha=0.5, **MICROSOFT),
    "swish alpha": unary("Swish", (4, 8), alpha=0.5),
    "celu alpha": unary("Celu", (4, 8), alpha=2.0),
    "skip layer norm": skip_norm("SkipLayerNormalization"),
    "skip rms norm": skip_norm("SkipSimplifiedLayerNormalization"),
    **{op: binary(op) for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")},
    **{op: logic(op) for op in ("And", "Or", "Xor")},
    "not": logic("Not", "x"),
    "is nan": of_infinities("IsNaN"),
    "is positive infinity": of_infinities("IsInf", detect_negative=0),
    "is negative infinity": of_infinities("IsInf", detect_positive=0),
    "fmod": unary("Mod", (4, 8), F(0.75), fmod=1),
    "einsum": lambda n: n.Einsum(n.input(2, 4, 6), n.input(2, 5, 6, name="y"), equation="bqd,bkd->bkq"),
    "cast to float": lambda n: n.Cast(given(n, np.arange(-4, 4, dtype=np.int32)), to=TensorProto.FLOAT),
    **{
        f"cast to {to}": (lambda n, to=to: n.Cast(given(n, F([0, 0.3, 1.7, 2.5, 9.9])), to=to))
        for to in MODES["to"][1:]
    },
    **{
        f"cast {mode}": to_float8("Cast", [1.1, 1.9, 5, 7], to=TensorProto.FLOAT8E8M0, round_mode=mode)
        for mode in MODES["round_mode"]
    },
    "cast unsaturated": to_float8("Cast", [1, -3, 1e5], to=TensorProto.FLOAT8E5M2, saturate=0),
    "quantise": quantise(np.uint8(128)),
    "quantise axis": unary("QuantizeLinear", (2, 2), F([0.1, 0.02]), np.uint8([128, 100]), axis=0),
    "quantise signed": quantise(output_dtype=TensorProto.INT8),
    "quantise precision": quantise(np.uint8(128), precision=TensorProto.FLOAT),
    "quantise unsaturated": to_float8(
        "QuantizeLinear", [1, -3, 1e5], F(1), output_dtype=TensorProto.FLOAT8E5M2, saturate=0
    ),
    "dequantise": lambda n: n.DequantizeLinear(given(n, np.uint8([3, 90, 255])), F(0.5), np.uint8(7)),
    "dequantise axis": lambda n: n.DequantizeLinear(given(n, np.uint8([[3, 90], [200, 7]])), F([1, 0.2]), axis=0),
    "dequantise type": lambda n: n.DequantizeLinear(given(n, np.uint8([3, 90])), F(2), output_dtype=TensorProto.FLOAT),
    **{
        f"{op} of no axes": (lambda n, op=op: getattr(n, op)(given(n, n.normal(3, 4) ** 2), noop_with_empty_axes=1))
        for op, attributes in TABLE.items()
        if "noop_with_empty_axes" in attributes
    },
    **{
        f"{op} {attribute}": norm(op, parameters, **{attribute: value}, **others)
        for op, parameters, others in [
            ("LayerNormalization", 2, {}),
            ("RMSNormalization", 1, {}),
            ("InstanceNormalization", 2, {}),
            ("GroupNormalization", 2, {"num_groups": 2}),
        ]
        for attribute, value in [("epsilon", 2.0), ("stash_type", TensorProto.DOUBLE)]
        if attribute in TABLE[op]
    },
    "matmul of inputs": lambda n: n.MatMul(n.input(2, 4, 6), signs(n, "y", 2, 6, 5)),
    "mean of an axis": unary("ReduceMean", (3, 4, 5), [1], keepdims=0),
    **{
        f"{op} {attribute}": choice(op, **{attribute: value})
        for op in ("ArgMax", "ArgMin")
        for attribute, value in [("axis", 1), ("keepdims", 0), ("select_last_index", 1)]
    },
    "layer norm axis": lambda n: n.LayerNormalization(n.input(2, 4, 4), np.ones((4, 4), F), axis=1),
    "top k axis": with_outputs(unary("TopK", (4, 8), [3], axis=0), "indices"),
    "top k unsorted": with_outputs(unary("TopK", (4, 8), [1], sorted=0), "indices"),
    **{f"running sum {flag}": unary("CumSum", (4, 8), np.int64(1), **{flag: 1}) for flag in ("exclusive", "reverse")},
    "grid sample corners": grid_sample(align_corners=1),
    **{
        f"grid sample {mode}": grid_sample(**{attribute: mode})
        for attribute in ("mode", "padding_mode")
        for mode in MODES[f"GridSample.{attribute}"]
    },
    **{f"{op} {way}": recurrent(op, direction=way) for op in ("LSTM", "GRU") for way in MODES[f"{op}.direction"]},
    "gru reset after": recurrent("GRU", linear_before_reset=1),
    "attention causal": attention(is_causal=1),
    "attention scale": attention(scale=0.1),
    "attention softcap": attention(softcap=0.5),
    "attention precision": attention(softmax_precision=TensorProto.DOUBLE),
    "attention heads": attention(queries=(1, 4, 32), keys=(1, 4, 16), q_num_heads=4, kv_num_heads=2),
    **{
        f"attention scores {mode}": with_outputs(
            attention(np.eye(4, dtype=F), softcap=1.0, qk_matmul_output_mode=mode), "", "", "scores"
        )
        for mode in MODES["qk_matmul_output_mode"]
    },
    **{
        f"{op} {mode}": scatter(op, indices, reduction=mode)
        for op, indices in SCATTERS.items()
        for mode in MODES["reduction"]
    },
    "resize to one pixel": resize([1, 3], mode="linear", coordinate_transformation_mode="pytorch_half_pixel"),
    "resize asymmetric": resize([8, 9], mode="linear", coordinate_transformation_mode="asymmetric"),
    **{f"resize {mode}": resize([2, 9], nearest_mode=mode) for mode in MODES["nearest_mode"]},
    **{
        f"{op} {mode}": unary(op, (1, 4, 7, 7), kernel_shape=[2, 2], strides=[2, 2], auto_pad=mode)
        for op in ("MaxPool", "AveragePool")
        for mode in MODES["auto_pad"]
    },
    "average pool dilated": unary("AveragePool", (1, 4, 7, 7), kernel_shape=[2, 2], dilations=[2, 3]),
    "transposed same lower": lambda n: n.ConvTranspose(
        n.input(1, 2, 4, 4), np.sign(n.normal(2, 3, 3, 3)), strides=[2, 2], auto_pad="SAME_LOWER"
    ),
}
MORE_MODULES = """
    bitshift bitwiseand bitwiseor bitwisexor bitwisenot mod quantizelinear dequantizelinear topk
    lpnormalization gatherelements gathernd scatterelements rotaryembedding
"""


def all_cases(opset):
    """In order of preference. The fewer attributes a case has, the less a refusal of one can hide another."""
    yield from (built(name, build, opset) for name, build in OWN_CASES.items())
    others = [built(name, build, opset) for name, build in test_ops.CASES.items()]
    others = [case for case in others if len(case.model.graph.node) == 1]
    theirs = [
        case
        for case in test_onnx_cases.collect(MORE_MODULES)
        if all(x.dtype in (F, bool) or x.dtype.kind in "iu" for x in (*case.inputs.values(), *case.outputs.values()))
    ]
    for case in sorted(theirs, key=lambda case: (not case.belongs_on_npu, case.inputs[case.node.input[0]].size < 12)):
        model = replace(case.with_8_bit_weights(), opset=opset).model()
        for output in model.graph.output:
            output.ClearField("type")
        others.append(Case(f"onnx_{case.name}", model, case.data, case.node.output[0]))
    yield from sorted(
        others, key=lambda case: (all(x.dtype != F for x in case.inputs.values()), len(case.node.attribute))
    )


@functools.cache
def chosen():
    """The case for each requirement, or None."""
    cases = [case for opset in OPSETS for case in all_cases(opset)]
    return {need: next((case for case in cases if case.meets(need)), None) for need in REQUIREMENTS}


def joined(cases, folder):
    """One project, in which all the names of each case start with the case's. Returns it, and the outputs that show
    its float inputs as they were quantised."""
    net, outputs, inputs = Net(cases[0].opset), [], {}
    for case in cases:
        graph = compose.add_prefix_graph(case.model.graph, f"{case.name}.")
        net.nodes += graph.node
        net.inputs += graph.input
        net.constants += graph.initializer
        outputs += [output.name for output in graph.output]
        inputs |= {f"{case.name}.{name}": x for name, x in case.inputs.items()}
    echoes = {name: net.Identity(name) for name, x in inputs.items() if x.dtype == F}
    folder.mkdir()
    return Project(folder, net, *outputs, *echoes.values(), samples=[inputs]), echoes


def batches(size=1000):
    """A model has only one opset."""
    cases = [case for case in dict.fromkeys(chosen().values()) if case is not None]
    groups = [[case for case in cases if case.opset == opset] for opset in OPSETS]
    return [group[start : start + size] for group in groups for start in range(0, len(group), size)]


def check(cases, engine, folder):
    """Returns why each node that is on the CPU is there."""
    project, echoes = joined(cases, folder)
    (target,) = project.compile("--engine", engine, "--quant", "16a8w", "--no-cache")["targets"]
    if engine != "cpu":
        assert [name for name in target["cpu_nodes"] if not target["cpu_reasons"].get(name)] == []

    (inputs,), echoed = project.samples, project.run("--device", "host")
    for name, echo in echoes.items():
        np.testing.assert_allclose(echoed[echo], inputs[name], atol=1e-3 * max(np.abs(inputs[name]).max(), 1))
    inputs = inputs | {name: echoed[echo] for name, echo in echoes.items()}
    np.savez(path := folder / "rounded.npz", **inputs)
    actual, expected = project.run("--device", DEVICES[engine], path=path), reference(project.model, inputs)

    errors = {
        case.name: steps_between(actual, {name: x for name, x in expected.items() if name.startswith(f"{case.name}.")})
        for case in cases
    }
    wrong = [f"{name} is {steps:.1f} steps out" for name, steps in errors.items() if steps > STEPS[engine]]
    assert not wrong, "\n".join(wrong)
    return target["cpu_reasons"]


def test_every_op_and_attribute_has_a_case_that_would_show_it_ignored():
    missing = [str(need) for need, case in chosen().items() if case is None]
    assert not missing, f"add to OWN_CASES: {', '.join(missing)}"


def test_every_mode_has_its_values_listed():
    for op in filter(onnx.defs.has, TABLE):
        attributes = onnx.defs.get_schema(op).attributes
        for name in set(TABLE[op]) - {"equation"}:
            assert attributes[name].type != onnx.AttributeProto.STRING or lookup(MODES, op, name), f"{op} {name}"


def test_each_case_is_imported_as_its_op(tmp_path):
    """Import turns some nodes into other ops, whose lowering would then be tested instead."""
    imported = set()
    for cases in batches():
        project, _ = joined(cases, tmp_path / cases[0].name)
        project.compile("--engine", "cpu", "--dump-graphs", project.folder)
        text = (project.folder / "00-import.forward.txt").read_text()
        imported |= {
            (case, op.title() if op == "opaque" else op) for op, case in re.findall(r" = (\w+).*  # (\w+)\.", text)
        }
    others = {str(need) for need, case in chosen().items() if case and (case.name, need.op) not in imported}
    assert others == FLOAT8_ONLY


@ENGINES
def test_every_op_and_attribute_is_lowered_or_refused(engine, tmp_path):
    # To find each node that QNN fails on, the compiler bisects the whole model, so small ones are much quicker.
    for cases in batches(24) if engine == "qnn" else batches():
        check(cases, engine, tmp_path / cases[0].name)


@ENGINES
def test_the_nearest_mode_that_only_an_old_resize_has(engine, tmp_path):
    """Import calls it ceil_if_shrinking."""
    scales = F([1, 1, 0.6, 1.5])
    old = built("old", unary("Resize", (1, 2, 5, 4), scales), 10)
    for mode in ("floor", "ceil", "round_prefer_floor"):
        new = unary("Resize", (1, 2, 5, 4), "", scales, coordinate_transformation_mode="asymmetric", nearest_mode=mode)
        assert steps_between(built("new", new, OPSETS[0]).expected, old.expected) > 2 * max(STEPS.values())
    check([old], engine, tmp_path / "old")


@ENGINES
def test_an_op_or_attribute_that_the_table_lacks_is_refused_or_right(engine, tmp_path):
    assert "Hardmax" not in TABLE and "left_window_size" not in TABLE["Attention"]
    op = built("op", unary("Hardmax", (4, 8)), OPSETS[-1])
    attribute = built("attribute", attention(left_window_size=1), OPSETS[-1])
    assert attribute.meets(Requirement("Attention", "left_window_size"))
    reasons = check([op, attribute], engine, tmp_path / "unknown")
    if engine == "hvx":
        assert reasons[f"op.{op.node.name}"] == "the hvx engine has no such Hardmax"
        assert reasons[f"attribute.{attribute.node.name}"] == "Hexane does not know its attribute 'left_window_size'"


@pytest.mark.parametrize(("op", "indices"), SCATTERS.items())
def test_a_mode_that_onnx_runtime_would_pass_over_is_refused(op, indices, tmp_path):
    """It reads this one as "none". The model is refused on import, so for every engine."""
    project, _ = joined([built("mean", scatter(op, indices, reduction="mean"), 29)], tmp_path / "mean")
    assert f"({op}): its reduction is 'mean'" in error_of(*project.compile_arguments(), "--engine", "cpu")


def test_the_changed_decoders_cover_the_ops_that_cannot_be_imported():
    source = (ROOT / "tests/clients/changed_decoder.cc").read_text()
    tests = (ROOT / "tests/test_changed_decoders.py").read_text()
    pattern = r'kind == "(\w+)"\) \{\s*first_node\(graph, Op::k(\w+)\)\.attributes\["(\w+)"\]'
    changed = {f"{op}.{name}" for change, op, name in re.findall(pattern, source) if f'"{change}"' in tests}
    names = {f"{op}.{name}" for op in DECODER_OPS for name in TABLE[op]}
    assert changed == names - HARMLESS.keys() - SET_BY_FAMILIES.keys()
    assert set(SET_BY_FAMILIES.values()) <= test_families.IGNORED_SETTINGS.keys()
