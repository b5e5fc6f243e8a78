"""Tiny SigLIP and CLIP models with random weights, saved as their owners would save them."""

import io
import string

import torch

SIDE = 32
MAX_TOKENS = 40
_TOWER = {
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "hidden_size": 16,
}
VISION = _TOWER | {"image_size": SIDE, "patch_size": 8}


def _siglip_parts(folder):
    import sentencepiece
    import transformers

    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(string.ascii_lowercase + string.digits)]),
        model_writer=pieces,
        model_type="char",
        minloglevel=2,
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    tokeniser = transformers.SiglipTokenizer(
        str(folder / "spiece.model"), model_input_names=["input_ids"]
    )
    processor = transformers.SiglipImageProcessor(size={"height": SIDE, "width": SIDE})
    return transformers.SiglipConfig, tokeniser, processor


def _clip_parts(_folder):
    import transformers

    letters = string.ascii_lowercase + ","
    tokens = [*letters, *(f"{letter}</w>" for letter in letters)]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokeniser = transformers.CLIPTokenizer(vocab=vocabulary, merges=[])
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": SIDE}, crop_size=SIDE)
    return transformers.CLIPConfig, tokeniser, processor


def save_text_model(folder, kind):
    """Write a "siglip" or a "clip" into an existing folder, and return the folder."""
    import transformers

    config, tokeniser, processor = {"siglip": _siglip_parts, "clip": _clip_parts}[kind](folder)
    text = _TOWER | {"vocab_size": len(tokeniser), "max_position_embeddings": MAX_TOKENS}
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
        text[name] = getattr(tokeniser, name)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(config(text_config=text, vision_config=VISION))
        model.logit_scale.fill_(3.0)
        if kind == "siglip":
            model.logit_bias.fill_(-1.5)
    for part in (model, tokeniser, processor):
        part.save_pretrained(folder)
    return folder
