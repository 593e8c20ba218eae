"""A transformer with a changed graph is refused or right, and never compiled as if it had not changed."""

import subprocess

import numpy as np
import pytest

from decoders import Decoder
from harness import BUILD, hexane, sqnr

ENGINES = ["hvx", pytest.param("qnn", marks=pytest.mark.qairt)]
TOKENS = np.random.default_rng(1).integers(0, Decoder.vocabulary, 24)
REFUSED = 10

# With what the message must name.
CHANGES = {
    "elu_gate": "Elu|gated",
    "score_softcap": "softcap",
    "logit_softcap": "lm_head.after",
    "interleaved_rope": "interleaved",
    "rope_on_keys_alone": "RoPE",
    "scaled_embedding": "embed_tokens.after|layernorm|attended",
    "scaled_branch": "o_proj|attended",
    "relu": "Relu",
}


def compile_changed(folder, decoder, change, engine):
    command = [BUILD / "changed_decoder", decoder.save(folder / "model"), change, engine, folder / "m.hxn"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("change", "named"), CHANGES.items(), ids=CHANGES)
def test_a_node_or_attribute_with_no_kernel_is_refused(change, named, engine, tmp_path):
    result = compile_changed(tmp_path, Decoder("llama"), change, engine)
    assert result.returncode == REFUSED, result.stderr
    assert any(word in result.stderr for word in named.split("|")), result.stderr
    assert not (tmp_path / "m.hxn").exists()


def test_hvx_refuses_a_second_norm_of_a_term(tmp_path):
    result = compile_changed(tmp_path, Decoder("llama"), "two_post_norms", "hvx")
    assert result.returncode == REFUSED, result.stderr
    assert "adds only a projection, or a norm of one" in result.stderr


@pytest.mark.qairt
def test_rotation_refuses_norms_that_share_their_gains(tmp_path):
    result = compile_changed(tmp_path, Decoder("llama"), "shared_gains", "qnn")
    assert result.returncode == REFUSED, result.stderr
    assert "its gains must be its own" in result.stderr


@pytest.mark.parametrize("engine", ENGINES)
def test_the_scale_of_the_scores_is_obeyed(engine, tmp_path):
    decoder = Decoder("llama")
    result = compile_changed(tmp_path, decoder, "scaled_scores", engine)
    assert result.returncode == 0, result.stderr
    np.save(tmp_path / "tokens.npy", TOKENS)
    hexane("run", tmp_path / "m.hxn", tmp_path / "tokens.npy", "--device", "host", "-o", tmp_path / "out")
    actual = np.load(tmp_path / "out/Result_0/logits.npy").reshape(len(TOKENS), -1)

    queries = "model.layers.0.self_attn.q_proj.weight"
    scaled = decoder.weights | {queries: decoder.weights[queries] * 0.5 * decoder.head_size**0.5}
    assert sqnr(actual, decoder.logits(TOKENS, scaled)) > 24
    assert sqnr(actual, decoder.logits(TOKENS)) < 15
