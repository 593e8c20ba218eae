"""Hold token ids and chat prompts against llama.cpp's test files, llama.cpp itself, and `transformers`.

Prints the counts of docs/tokenizer.md, and each miss. Fails if anything that Hexane accepts comes out wrong.
"""

import argparse
import json
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import transformers
from huggingface_hub import snapshot_download
from transformers.integrations.mistral import convert_tekken_tokenizer
from transformers.utils.chat_template_utils import render_jinja_template

Messages = list[dict[str, str]]

ROOT = Path(__file__).parents[1]
ON_THE_HUB = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM3-3B",
    "ibm-granite/granite-3.3-2b-instruct",
    "ibm-granite/granite-4.0-350m",
]
WITH_MARKS = "नमस्ते दुनिया। สวัสดีชาวโลก வணக்கம்"
TEXTS = [
    "The ferry's late, isn't it? I'LL wait; they'Re here at 10:45, with 1234567 crates of iPhoneCases.",
    "今天的天气很好。我们去公园散步吧。한국어 ひらがな カタカナ",
    "Привет, мир! Καλημέρα. مرحبا بالعالم שלום Tiếng Việt Nam, çünkü",
    WITH_MARKS,
    "½ ٣٤٥٦ Ⅷ",
    "def mean(xs):\n    return sum(xs) / len(xs)  # 0.5e-3\n\n\tif (a != b) { c->d[12]++; } //\r\n<b>x</b>",
    "🙂 👩‍👩‍👧 🇳🇿 ❤️",
    " lead  two   3  \n \n\t\u00a0\u3000x" + " " * 70 + "y" + "\n" * 40 + "trail  ",
]


def chat(*texts: str, system: str = "") -> Messages:
    turns = [{"role": ["user", "assistant"][number % 2], "content": text} for number, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


CHATS = [
    chat("What is 1+1?"),
    chat(" 你好 🙂\n", system='Be "brief", Émile.'),
    chat("Sums?", "<think>\nadd\n</think>\n\n2", "And {{ now }}?"),
    chat("One", "Two", "Three", system="Count. /no_think"),
]


class RefusedError(Exception):
    pass


@dataclass
class Bench:
    hexane: Path
    llama: Path
    scratch: Path
    wrong: int = 0

    def tokenize(self, model: Path, flag: str, inputs: Sequence[str], *options: str) -> list[dict[str, Any]]:
        command: list[str | Path] = [self.hexane, "tokenize", model, "--json", *options]
        for number, text in enumerate(inputs):
            (self.scratch / str(number)).write_bytes(text.encode())
            command += [flag, self.scratch / str(number)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RefusedError(done.stderr.splitlines()[0].replace(str(model), model.name))
        return list(json.loads(done.stdout)) if len(inputs) > 1 else [json.loads(done.stdout)]

    def ids(self, model: Path, texts: Sequence[str]) -> list[list[int]]:
        return [result["tokens"] for result in self.tokenize(model, "--file", texts)]

    def peer_ids(self, model: Path, text: str) -> list[int]:
        (self.scratch / "text").write_bytes(text.encode())
        flags = ["--ids", "--no-bos", "--no-escape", "--log-disable", "-f", str(self.scratch / "text")]
        output = subprocess.check_output([self.llama / "bin/llama-tokenize", "-m", model, *flags])
        return list(json.loads(output.splitlines()[-1]))

    def count(self, title: str, checks: dict[str, Callable[[], list[str]]]) -> None:
        """A check returns the inputs that came out wrong."""
        right = 0
        for name, check in checks.items():
            try:
                misses = check()
            except RefusedError as error:
                print(f"  refused {name}: {error}", flush=True)
                continue
            for miss in misses:
                print(f"  WRONG {name}: {miss[:80]!r}", flush=True)
            right += not misses
            self.wrong += len(misses)
        print(f"{title}: {right} of {len(checks)}", flush=True)


def differing(inputs: Sequence[object], own: Sequence[object], expected: Sequence[object]) -> list[str]:
    return [str(given) for given, a, b in zip(inputs, own, expected, strict=True) if a != b]


def check_test_vocabulary(bench: Bench, model: Path) -> list[str]:
    separator = "\n__ggml_vocab_test__\n"
    texts = Path(f"{model}.inp").read_bytes().decode().removesuffix(separator).split(separator)
    expected = [list(map(int, line.split())) for line in Path(f"{model}.out").read_text().splitlines()]
    return differing(texts, bench.ids(model, texts), expected)


def check_against_peer(bench: Bench, model: Path, texts: Sequence[str] = TEXTS) -> list[str]:
    text = "\n".join([*texts, "<s>one<|end|>\n two <|im_end|>\n<|endoftext|> three<bos><|eot_id|>"])
    return differing(["the varied text"], bench.ids(model, [text]), [bench.peer_ids(model, text)])


def check_pre_tokenizer(bench: Bench, models: Path, name: str) -> list[str]:
    """On another's tokens, which shows any difference in how text is split."""
    before, after = (struct.pack("<IQ", 8, len(value)) + value.encode() for value in ("qwen2", name))
    key, model = b"tokenizer.ggml.pre", bench.scratch / "renamed.gguf"
    contents = (models / "ggml-vocab-qwen2.gguf").read_bytes()
    assert key + before in contents
    model.write_bytes(contents.replace(key + before, key + after) + bytes(32))
    # This llama.cpp's versions of GPT-4o's and Tekken's patterns leave out combining marks.
    return check_against_peer(bench, model, [text for text in TEXTS if text != WITH_MARKS])


def documented_pre_tokenizers() -> list[str]:
    section = (ROOT / "docs/tokenizer.md").read_text(encoding="utf-8").partition("| `tokenizer.ggml.pre` |")[2]
    return re.findall(r"`([\w.-]+)`", section.partition("\n\n")[0])


def prompts_of(template: Path, thinking: bool | None) -> Iterator[tuple[Messages, str]]:
    """For the chats that Jinja2 renders."""
    variables = {"bos_token": "<s>", "eos_token": "</s>"} | ({} if thinking is None else {"enable_thinking": thinking})
    source = template.read_text(encoding="utf-8")
    for messages in CHATS:
        try:
            prompts, _ = render_jinja_template(
                [messages], chat_template=source, add_generation_prompt=True, **variables
            )
        except Exception:  # whatever Python raises for the template's operations
            continue
        yield messages, prompts[0]


def check_template(bench: Bench, template: Path) -> list[str]:
    folder = bench.scratch / "template"
    folder.mkdir(exist_ok=True)
    tokenizer = {"pre_tokenizer": {"type": "ByteLevel"}, "model": {"type": "BPE", "vocab": {"a": 0}}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    shutil.copy(template, folder / "chat_template.jinja")
    misses = []
    for thinking, options in {None: [], True: ["--thinking", "on"], False: ["--thinking", "off"]}.items():
        chats, expected = zip(*prompts_of(template, thinking), strict=True)
        results = bench.tokenize(folder, "--messages", [json.dumps(messages) for messages in chats], *options)
        for messages, result, prompt in zip(chats, results, expected, strict=True):
            # Hexane keeps a system message that the template would drop.
            if result["prompt"] != prompt and (messages[0]["role"] != "system" or messages[0]["content"][:5] in prompt):
                misses.append(str(messages))
            elif result["prompt"] != prompt:
                print(f"  joined the system message that {template.stem} drops")
    return misses


def texts_for(reference: Any) -> list[str]:
    special = [token.content for token in reference.added_tokens_decoder.values() if token.special]
    return [*TEXTS, f"{special[0]}one {special[1]} two\n{special[-1]}{special[2]}\nthree"]


def check_folder(bench: Bench, folder: Path) -> list[str]:
    reference = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    texts = texts_for(reference)
    misses = differing(texts, bench.ids(folder, texts), reference(texts, add_special_tokens=False)["input_ids"])
    results = bench.tokenize(folder, "--messages", [json.dumps(messages) for messages in CHATS])
    expected = reference.apply_chat_template(CHATS, add_generation_prompt=True)["input_ids"]
    return misses + differing(CHATS, [result["tokens"] for result in results], expected)


def check_conversion(bench: Bench, folder: Path) -> list[str]:
    """Where llama.cpp and `transformers` differ, either's ids are right."""
    model = bench.scratch / "converted.gguf"
    command = [sys.executable, bench.llama / "bin/convert_hf_to_gguf.py", folder, "--vocab-only", "--outfile", model]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    reference = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    texts, misses = texts_for(reference), []
    for text, own in zip(texts, bench.ids(model, texts), strict=True):
        as_peer, as_reference = (
            own == bench.peer_ids(model, text),
            own == reference.encode(text, add_special_tokens=False),
        )
        if as_peer != as_reference:
            print(f"  {folder.name}: as {'llama.cpp' if as_peer else 'transformers'} alone for {text[:30]!r}")
        elif not as_peer:
            misses.append(text)
    return misses


def rebuilt(model: Path, kind: Any) -> Any:
    """A test vocabulary, with the steps that `transformers` gives its family. The makers' own files are gated."""
    fields = gguf.GGUFReader(model).fields
    tokens, merges, types = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "merges", "token_type"))
    pairs = [tuple(merge.split(" ")) for merge in merges]
    tokenizer = kind(vocab={token: number for number, token in enumerate(tokens)}, merges=pairs)
    special = [token for token, role in zip(tokens, types, strict=True) if role == gguf.TokenType.CONTROL]
    tokenizer.add_special_tokens({"extra_special_tokens": special})
    return tokenizer


def make_folders(outside: Path) -> tuple[list[Path], list[Path]]:
    """The folders that llama.cpp can convert, and the others. They are kept, since some take a minute to make."""
    models, mistral = outside / "llama.cpp/models", outside / "mistral_common/data"
    whole: list[Path] = []
    others: list[Path] = []
    for name in ON_THE_HUB:
        whole.append(outside / "folders" / name.partition("/")[2])
        if not whole[-1].exists():
            snapshot = Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "merges.txt"]))
            shutil.copytree(snapshot, whole[-1], ignore=shutil.ignore_patterns("*.safetensors*"))

    def sentencepiece(folder: Path) -> Any:
        shutil.copy(mistral / "mistral_instruct_tokenizer_240323.model.v3", folder / "tokenizer.model")
        return transformers.LlamaTokenizer.from_pretrained(folder, legacy=False, add_prefix_space=True)

    def tekken(folder: Path) -> Any:
        """This file is older than the list of special tokens that later ones have."""
        names = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "<pad>"]
        special = [{"rank": rank, "token_str": name} for rank, name in enumerate(names)]
        file = folder / "source.json"
        file.write_text(
            json.dumps(json.loads((mistral / "tekken_240718.json").read_bytes()) | {"special_tokens": special})
        )
        return convert_tekken_tokenizer(str(file), "unused")

    makers: dict[str, tuple[Callable[[Path], Any], str]] = {
        "mistral-v3": (sentencepiece, "mistralai-Mistral-Nemo-Instruct-2407"),
        "mistral-tekken": (tekken, "mistralai-Mistral-Nemo-Instruct-2407"),
        "gemma": (
            lambda _: rebuilt(models / "ggml-vocab-gemma-4.gguf", transformers.GemmaTokenizer),
            "google-gemma-4-31B-it",
        ),
        "qwen3.5": (lambda _: rebuilt(models / "ggml-vocab-qwen35.gguf", transformers.Qwen3_5Tokenizer), "Qwen3.5-4B"),
    }
    config = {"architectures": ["MistralForCausalLM"], "model_type": "mistral"}
    for name, (make, template) in makers.items():
        folder = outside / "folders" / name
        if not (folder / "tokenizer.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            tokenizer = make(folder)
            tokenizer.chat_template = (models / f"templates/{template}.jinja").read_text(encoding="utf-8")
            if name.startswith("mistral"):
                (folder / "config.json").write_text(json.dumps(config | {"vocab_size": len(tokenizer)}))
            tokenizer.save_pretrained(folder)
        (whole if (folder / "config.json").exists() else others).append(folder)
    return whole, others


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outside", type=Path, help="has llama.cpp/models and mistral_common")
    parser.add_argument("--llama", type=Path, required=True, metavar="DIR", help="where llama.cpp is installed")
    parser.add_argument("--hexane", type=Path, default=ROOT / "build/hexane", metavar="FILE")
    args = parser.parse_args()
    models = args.outside / "llama.cpp/models"
    vocabularies = [path.with_suffix("") for path in sorted(models.glob("*.gguf.inp"))]
    # This llama.cpp's ids for Gemma 4 are not those of transformers.
    known_to_peer = [path for path in vocabularies if "gemma-4" not in path.name]
    templates = [path for path in sorted(models.glob("templates/*.jinja")) if any(prompts_of(path, None))]
    whole, others = make_folders(args.outside)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.hexane, args.llama, Path(scratch))
        for title, check, paths in [
            ("llama.cpp's test vocabularies", check_test_vocabulary, vocabularies),
            ("Those, on varied text against llama.cpp", check_against_peer, known_to_peer),
            ("Templates that Jinja2 renders", check_template, templates),
            ("Folders, against transformers", check_folder, whole + others),
            ("Their GGUF conversions", check_conversion, whole),
        ]:
            bench.count(title, {path.name: partial(check, bench, path) for path in paths})
        # This llama.cpp takes Pixtral's for Llama 3's. Later ones take it for Tekken, as Hexane does.
        names = [name for name in documented_pre_tokenizers() if name != "pixtral"]
        bench.count(
            "Pre-tokenizers' names", {name: partial(check_pre_tokenizer, bench, models, name) for name in names}
        )
    sys.exit(bench.wrong != 0)


if __name__ == "__main__":
    main()
