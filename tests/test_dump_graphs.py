"""compile --dump-graphs: the graph after each step, for any model."""

from decoders import Decoder, Language
from harness import Project, error_of, small_cnn


def dumps(folder, method):
    """By step. Of a pass that runs several times, the last."""
    return {file.name[3:].split(".")[0]: file.read_text() for file in sorted(folder.glob(f"*.{method}.txt"))}


def test_each_pass_shows_what_it_did(tmp_path):
    project = Project(tmp_path, small_cnn())
    project.compile("--quant", "8a8w")
    plain = project.package.read_bytes()
    project.compile("--quant", "8a8w", "--dump-graphs", tmp_path / "graphs")
    assert project.package.read_bytes() == plain

    steps = dumps(tmp_path / "graphs", "forward")
    assert "= Relu(" in steps["import"] and "= Relu(" not in steps["fuse"] and " relu" in steps["fuse"]
    assert "scale" not in steps["fuse"] and "{u8, scale" in steps["quantise_for_hvx"]


def test_a_language_model_goes_through_the_same_passes(tmp_path):
    Project(tmp_path, small_cnn()).compile("--quant", "8a8w", "--dump-graphs", tmp_path / "tensors")
    Language(tmp_path, Decoder("qwen3"), "--dump-graphs", tmp_path / "tokens", "--max-seq-len", 64)
    steps = dumps(tmp_path / "tokens", "decode")
    assert steps.keys() == dumps(tmp_path / "tensors", "forward").keys() == dumps(tmp_path / "tokens", "prefill").keys()
    assert "state %model.layers.1.self_attn.kv_cache: float32[2,2,64,32]\n" in steps["import"]
    assert "weights %model.layers.1.mlp.down_proj.weight: float32[64,160] {i8}\n" in steps["quantise_for_hvx"]


def test_a_dump_replaces_only_a_dump(tmp_path):
    project = Project(tmp_path, small_cnn())
    flags = ["--engine", "cpu", "--dump-graphs", tmp_path]
    for _ in range(2):
        project.compile(*flags)
    (mine := tmp_path / "00-import.forward.txt").write_text("mine")
    assert "which is not a graph's text" in error_of(*project.compile_arguments(), *flags, status=2)
    assert mine.read_text() == "mine"
