"""record_families.py LLAMA_DIR: writes recorded/ again, with `transformers` and llama.cpp's converter.

It also checks what the tests take on trust: that the weights allow 8 bits to reach 30 dB, and that families.py writes
the tensors that the converter does.
"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers
from safetensors import safe_open

from decoders import write_json
from families import COLUMNS, CONFIGS, IN_GGUF, RECORDED, SHORT, TOKENS, Family, text_config


def model_class(config):
    return transformers.AutoModelForImageTextToText if "text_config" in config else transformers.AutoModelForCausalLM


def saved_by_transformers(config, folder):
    write_json(folder / "config.json", config)
    model_class(config).from_config(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    with safe_open(folder / "model.safetensors", "np") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    (folder / "generation_config.json").unlink()
    return {"config": json.loads((folder / "config.json").read_text()), "shapes": shapes}


def logits_of(model, count):
    with torch.no_grad():
        return model(input_ids=torch.from_numpy(TOKENS[None, :count]), use_cache=False).logits[0].numpy()


def in_8_bits(values):
    """With a scale for each 32 along a row."""
    steps = [part.abs().amax(-1, keepdim=True).clamp(min=1e-30).expand_as(part) / 127 for part in values.split(32, -1)]
    return (values / torch.cat(steps, -1)).round() * torch.cat(steps, -1)


def round_products(model):
    for module in model.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            module.weight.data = in_8_bits(module.weight.data)
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: in_8_bits(inputs[0]))


def record_gguf(family, folder):
    """Keeps the file's metadata, without its tokenizer: the converter knows only those of real models."""
    import convert_hf_to_gguf as converter

    # It reads some keys as version 4 of `transformers` writes them, and some as version 5 does.
    saved = family.record["config"]
    config = saved | text_config(saved) | text_config(family.config) | {"architectures": saved["architectures"]}
    config.pop("text_config", None)
    kind = converter.ModelBase.from_model_architecture(config["architectures"][0])
    kind.set_vocab = lambda _: None
    converter.LlamaModel.set_vocab = lambda _: None
    kind(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf", hparams=config).write()
    reader = gguf.GGUFReader(folder / "model.gguf")
    prefixes = ("general.architecture", reader.fields["general.architecture"].contents())
    family.record["gguf"] = {key: field.contents() for key, field in reader.fields.items() if key.startswith(prefixes)}
    own = family.gguf_tensors()
    assert own.keys() == {tensor.name for tensor in reader.tensors}
    for tensor in reader.tensors:
        np.testing.assert_allclose(own[tensor.name], tensor.data, rtol=1e-6, err_msg=tensor.name)


def main():
    sys.path.append(f"{sys.argv[1]}/bin")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    records, logits = {}, {}
    for name, config in CONFIGS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            family = Family(name, records.setdefault(name, saved_by_transformers(config, folder)))
            model = model_class(config).from_pretrained(family.save(folder), dtype=torch.float32).eval()
            for count in (SHORT, len(TOKENS)):
                exact = logits_of(model, count)
                logits[f"{name}/{count}"] = exact[:, COLUMNS].astype(np.float16)
            round_products(model)
            ideal = 10 * np.log10(np.sum(exact**2) / np.sum((logits_of(model, len(TOKENS)) - exact) ** 2))
            print(f"{name}: rounding to 8 bits leaves {ideal:.1f} dB")
            assert ideal >= 30
            if name in IN_GGUF:
                record_gguf(family, folder)
    RECORDED.mkdir(exist_ok=True)
    lines = [f"{json.dumps(name)}: {json.dumps(record, sort_keys=True)}" for name, record in records.items()]
    (RECORDED / "families.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    np.savez_compressed(RECORDED / "families.npz", **logits)


if __name__ == "__main__":
    main()
