"""Fetch SmolLM2-135M-Instruct and write it as GGUF: `python -m tests.llama.convert FILE`."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def convert(folder, target):
    config = json.loads((folder / "config.json").read_bytes())
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(MODEL)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(folder / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = _interleaved(weights, heads if "q_proj" in name else shared_heads)
        stored = weights.astype(np.float16 if weights.ndim > 1 else np.float32)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    numbers, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(numbers, key=numbers.get))
    writer.add_token_types(
        [kinds.CONTROL if n in special else kinds.NORMAL for n in range(len(numbers))]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    writer.add_chat_template(settings["chat_template"])


def _tensors(path):
    """numpy has no bfloat16, which is the upper half of a float32."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    for name, about in json.loads(content[8:start]).items():
        if name != "__metadata__":
            assert about["dtype"] == "BF16"
            first, end = about["data_offsets"]
            halves = np.frombuffer(content[start + first : start + end], "<u2")
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(about["shape"])


def _interleaved(weights, heads):
    """The checkpoint pairs row i of a head with row i + half, and llama.cpp with the next row."""
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(weights.shape)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    paths = [Path(hf_hub_download(MODEL, name)) for name in _FILES]
    convert(paths[0].parent, file.with_suffix(".part"))
    file.with_suffix(".part").replace(file)
