"""The forms in which exporters write a model."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

from harness import error_of, hexane, hexane_json, reference

X = np.random.default_rng(0).standard_normal((2, 6)).astype(np.float32)


def parse(body, opset=18, functions="", ports="(float[2,6] x) => (float[] y)"):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(f"{header} test {ports} {{ {body} }} {functions}")


def run(model, folder, x=X):
    """The types of the nodes, and the output."""
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", x)
    hexane("compile", folder / "model.onnx", "--engine", "cpu", "-o", folder / "model.hxn")
    hexane("run", folder / "model.hxn", folder / "x.npy", "-o", folder)
    nodes = hexane_json("inspect", folder / "model.hxn", "--nodes")["targets"][0]["nodes"]["forward"]
    return " ".join(node["type"] for node in nodes), np.load(folder / "Result_0" / "y.npy")


FUNCTIONS = """
    <domain: "local", opset_import: ["" : 18]>
    Leak <slope: float = 0.5> (a) => (b) { t = Neg(a)  b = LeakyRelu <alpha: float = @slope> (t) }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Twice <first> (a) => (b) { t = local.Leak <slope: float = @first> (a)  b = local.Leak(t) }
"""

MODELS = {
    "functions": ("y = local.Twice <first = 0.1> (x)", "Neg LeakyRelu Neg LeakyRelu"),
    "a constant condition": (
        """size = Size(x)  twelve = Constant <value_int = 12> ()  same = Equal(size, twelve)
        y = If(same) <then_branch = a () => (float[] t) <float two = {2}> { t = Pow(x, two) },
                      else_branch = b () => (float[] t) { t = Neg(x) }>""",
        "Pow",
    ),
    "a split sequence": (
        """four = Constant <value_int = 4> ()  last = Constant <value_int = -1> ()
        parts = SplitToSequence <axis = 1> (x, four)  part = SequenceAt(parts, last)  y = Abs(part)""",
        "Slice Abs",
    ),
    "a stack": (
        """none = SequenceEmpty()  one = SequenceInsert(none, x)  n = Neg(x)  zero = Constant <value_int = 0> ()
        two = SequenceInsert(one, n, zero)  y = ConcatFromSequence <axis = 1, new_axis = 1> (two)""",
        "Neg Reshape Reshape Concat",
    ),
    "a shape that only running shows": (
        """rows = SplitToSequence(x)  rest = SequenceErase(rows)  row = ConcatFromSequence <axis = 1> (rest)
        y = Abs(row)""",
        None,
    ),
    "a mask made of shapes": (
        """s = Shape(x)  zero = Constant <value_int = 0> ()  one = Constant <value_int = 1> ()  n = Gather(s, one)
        r = Range(zero, n, one)  e = Expand(r, s)  mask = CastLike(e, x)  y = Mul(x, mask)""",
        "Mul",
    ),
    "shapes that depend on data": (
        """r = Relu(x)  at = NonZero(r)  rows = Transpose(at)  kept = GatherND(x, rows)
        total = ReduceSum(kept)  y = Div(x, total)""",
        "Relu NonZero..ReduceSum Div",
    ),
    "a loop": (
        """n = Constant <value_int = 3> ()  a = Abs(x)  b = Identity(a)
        z = Loop(n, "", x) <body = g (int64 i, bool c, float[] v) => (bool d, float[] w) {
            d = Identity(c)  w = Mul(v, b) }>
        y = Neg(z)""",
        None,
    ),
}


@pytest.mark.parametrize(("body", "left"), MODELS.values(), ids=MODELS)
def test_model_gives_onnx_runtimes_result(body, left, tmp_path):
    model = parse(body, functions=FUNCTIONS)
    types, y = run(model, tmp_path)
    np.testing.assert_allclose(y, reference(model, {"x": X})["y"], rtol=1e-6, strict=True)
    assert left in (types, None)


def test_a_function_that_calls_itself(tmp_path):
    again = '<domain: "local", opset_import: ["local" : 1]> Again (a) => (b) { b = local.Again(a) }'
    onnx.save(parse("y = local.Again(x)", functions=again), tmp_path / "model.onnx")
    assert "'Again' calls itself" in error_of("compile", tmp_path / "model.onnx", "--engine", "cpu", cwd=tmp_path)


def test_an_opset_newer_than_onnx_runtime(tmp_path):
    np.testing.assert_array_equal(run(parse("y = Abs(x)", opset=60), tmp_path)[1], np.abs(X))


@pytest.mark.parametrize("dtype", [np.float16, helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)])
def test_weights_of_16_bits(dtype, tmp_path):
    model = parse("wide = Cast <to = 1> (w)  y = MatMul(x, wide)")
    weights = X.T.astype(dtype)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    types, y = run(model, tmp_path)
    assert types == "Gemm"
    np.testing.assert_allclose(y, X @ weights.astype(np.float32), rtol=1e-5)


def test_a_float16_model_keeps_its_types_at_the_edges(tmp_path):
    body = "p = MatMul(x, w)  wide = Cast <to = 1> (p)  s = Softmax(wide)  y = Cast <to = 10> (s)"
    model = parse(body, ports="(float16[2,6] x) => (float16[2,2] y)")
    x = X.astype(np.float16) / 2
    model.graph.initializer.append(numpy_helper.from_array(x.T, "w"))
    types, y = run(model, tmp_path, x)
    assert types == "Cast Gemm Softmax Cast"
    np.testing.assert_allclose(y, reference(model, {"x": x})["y"], rtol=3e-3, strict=True)
