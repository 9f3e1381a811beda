"""Download a small open model and write it as a GGUF file, with a chat template that has tools.

SmolLM2's own template has no tools, and SmolLM3's leaves earlier calls out of the history.
SmolVLM, which sees images, also gets a second file: its projector, with "mmproj-" before its name.
Run through scripts/fetch-model, which installs what this needs.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download


@dataclass
class Model:
    repository: str
    architecture: str
    pre_tokenizer: str
    quantization: str
    system_start: str = ""  # the template puts this before the system prompt
    reply_start: str = ""  # and this before each of the model's turns


MODELS = {
    "smolvlm": Model("HuggingFaceTB/SmolVLM-256M-Instruct", "llama", "smollm", "Q8_0"),
    "smollm2": Model("HuggingFaceTB/SmolLM2-360M-Instruct", "llama", "smollm", "Q8_0"),
    "smollm3": Model(
        "HuggingFaceTB/SmolLM3-3B",
        "smollm3",
        "smaug-bpe",
        "Q4_0",
        r"Reasoning Mode: /no_think\n\n",
        r"<think>\n\n</think>\n",
    ),
}
SENSITIVE = ("token_embd", "attn_k", "attn_v")  # these lose most from 4 bits, so they keep 8
TEMPLATE = r"""
{%- set opening = messages[0].content if messages[0].role == 'system' else 'You are a helper.' %}
{{- '<|im_start|>system\nSYSTEM_START' + opening }}
{%- if tools %}
    {{- '\n\nYou can call these functions:\n<tools>' }}
    {%- for tool in tools %}{{ '\n' }}{{ tool | tojson }}{% endfor %}
    {{- '\n</tools>\n\nTo call a function, answer in exactly this form:\n<tool_call>\n' }}
    {{- '{"name": <function name>, "arguments": <JSON object>}\n</tool_call>' }}
{%- endif %}
{{- '<|im_end|>\n' }}
{%- for message in messages %}
    {%- if message.role == 'tool' %}
        {{- '<|im_start|>user\n<tool_response>\n' + message.content }}
        {{- '\n</tool_response><|im_end|>\n' }}
    {%- elif message.role != 'system' or not loop.first %}
        {{- '<|im_start|>' + message.role + '\n' }}
        {{- ('REPLY_START' if message.role == 'assistant' else '') + (message.content or '') }}
        {%- for call in message.tool_calls or [] %}
            {%- if message.content or not loop.first %}{{ '\n' }}{% endif %}
            {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
            {{- call.function.arguments | tojson }}
            {{- '}\n</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\nREPLY_START' }}{% endif %}
""".strip()
VISION_TEMPLATE = r"""
{{- '<|im_start|>' }}
{%- for message in messages %}
    {{- (message.role | capitalize) + ': ' + (message.content or '') + '<end_of_utterance>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ 'Assistant:' }}{% endif %}
""".strip()
VISION_PARTS = ("model.vision_model.", "model.connector.")


def add_shape(writer: gguf.GGUFWriter, model: Model, config: dict) -> None:
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{model.quantization}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for add, key in (
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ):
        add(config[key])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def add_tokenizer(writer: gguf.GGUFWriter, model: Model, tokenizer: dict, template: str) -> None:
    by_id = {id: token for token, id in tokenizer["model"]["vocab"].items()}
    by_id |= {added["id"]: added["content"] for added in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(model.pre_tokenizer)
    writer.add_token_list([by_id[id] for id in range(len(by_id))])
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in merges])
    writer.add_add_bos_token(False)
    template = template.replace("SYSTEM_START", model.system_start)
    writer.add_chat_template(template.replace("REPLY_START", model.reply_start))


def read_weights(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        tensors = json.loads(file.read(length))
    tensors.pop("__metadata__", None)
    for name, tensor in tensors.items():
        if tensor["dtype"] != "BF16":
            sys.exit(f"{name} is {tensor['dtype']}, and only BF16 can be converted")
        offset = 8 + length + tensor["data_offsets"][0]
        shape = tuple(tensor["shape"])
        upper_halves = np.memmap(path, "<u2", "r", offset, shape)
        yield name, (np.asarray(upper_halves, np.uint32) << 16).view(np.float32)


def add_weights(writer: gguf.GGUFWriter, model: Model, config: dict, path: Path) -> None:
    renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    for name, weights in read_weights(path):
        if name.startswith(VISION_PARTS):
            continue
        name = name.replace("model.text_model.", "model.")
        shape = weights.shape
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # ggml rotates neighbouring rows of a head, where transformers pairs its two halves.
            weights = weights.reshape(-1, 2, head // 2, shape[1]).swapaxes(1, 2).reshape(shape)
        target = renamed.get_name(name, try_suffixes=[".weight"])
        bits = "Q8_0" if any(part in target for part in SENSITIVE) else model.quantization
        kind = gguf.GGMLQuantizationType[bits if len(shape) == 2 else "F32"]
        writer.add_tensor(target, gguf.quantize(weights, kind), raw_dtype=kind)


def write_projector(config: dict, source: Path, target: Path) -> None:
    writer = gguf.GGUFWriter(target, "clip")
    vision = config["vision_config"]
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    for add, key in (
        (writer.add_vision_image_size, "image_size"),
        (writer.add_vision_preproc_image_size, "image_size"),  # one tile, which is quick on a CPU
        (writer.add_vision_patch_size, "patch_size"),
        (writer.add_vision_embedding_length, "hidden_size"),
        (writer.add_vision_feed_forward_length, "intermediate_size"),
        (writer.add_vision_block_count, "num_hidden_layers"),
        (writer.add_vision_head_count, "num_attention_heads"),
        (writer.add_vision_attention_layernorm_eps, "layer_norm_eps"),
    ):
        add(vision[key])
    renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, weights in read_weights(source):
        if name.startswith(VISION_PARTS):
            matrix = weights.ndim == 2 and "embedding" not in name
            kind = gguf.GGMLQuantizationType["Q8_0" if matrix else "F32"]
            known_as = renamed.get_name(name, try_suffixes=[".weight", ".bias"])
            writer.add_tensor(known_as, gguf.quantize(weights, kind), raw_dtype=kind)
    finish(writer)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(model: Model, target: Path) -> None:
    wanted = ["config.json", "tokenizer.json", "model*.safetensors"]
    folder = Path(snapshot_download(model.repository, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_bytes())
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    template = TEMPLATE
    if "vision_config" in config:
        projector = target.with_name(f"mmproj-{target.name}")
        write_projector(config, folder / "model.safetensors", projector)
        end = next(
            t["id"] for t in tokenizer["added_tokens"] if t["content"] == "<end_of_utterance>"
        )
        config = config["text_config"] | {"eos_token_id": end}
        template = VISION_TEMPLATE
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, model.architecture)
    writer.add_name(target.stem)
    add_shape(writer, model, config)
    add_tokenizer(writer, model, tokenizer, template)
    for weights in sorted(folder.glob("model*.safetensors")):
        add_weights(writer, model, config, weights)
    finish(writer)
    partial.replace(target)


if __name__ == "__main__":
    main(MODELS[sys.argv[1]], Path(sys.argv[2]))
