"""GPT-2 in plain NumPy: fine-tune it on a short text, save it, and resume.

    pip install "autodiff-tape[examples]"
    python examples/gpt2.py              # downloads distilbert/distilgpt2 (350 MB) once
    python examples/gpt2.py              # goes on from gpt2-tuned.safetensors
    python examples/gpt2.py --model my/folder --text my.txt --checkpoint mine.safetensors

A model folder holds config.json, model.safetensors and tokenizer.json. There is no dropout.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np

import autodiff as ad

try:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
    from tqdm import tqdm
except ImportError as error:
    raise SystemExit(f'{error}. Run: pip install "autodiff-tape[examples]"') from error

TEXT = (
    "The tape remembers every step that the program takes. When the program is done, the tape is "
    "read backwards, and each step hands its share of the blame to the steps before it. At the "
    "start of the tape wait the parameters, and each of them learns which way to move."
)

# The variant of the architecture that the functions below compute.
ARCHITECTURE = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def linear(x, weights, name):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layer_norm(x, weights, name, config):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = np.mean(centred**2, axis=-1, keepdims=True)
    scaled = centred / np.sqrt(variance + config["layer_norm_epsilon"])
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def attention(x, weights, name, config):
    length, width = x.shape
    packed = linear(x, weights, f"{name}.c_attn").reshape(length, 3, config["n_head"], -1)
    queries, keys, values = packed.transpose(1, 2, 0, 3)
    scores = queries @ keys.transpose(0, 2, 1) / math.sqrt(keys.shape[-1])
    scores = np.where(np.tri(length, dtype=bool), scores, -np.inf)
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed = shares / shares.sum(axis=-1, keepdims=True) @ values
    return linear(mixed.transpose(1, 0, 2).reshape(length, width), weights, f"{name}.c_proj")


def next_token_logits(weights, tokens, config):
    """For each position, the scores of all tokens that could come next."""
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for layer in range(config["n_layer"]):
        name = f"h.{layer}"
        normed = layer_norm(x, weights, f"{name}.ln_1", config)
        x = x + attention(normed, weights, f"{name}.attn", config)
        normed = layer_norm(x, weights, f"{name}.ln_2", config)
        hidden = gelu(linear(normed, weights, f"{name}.mlp.c_fc"))
        x = x + linear(hidden, weights, f"{name}.mlp.c_proj")
    return layer_norm(x, weights, "ln_f", config) @ weights["wte.weight"].T


def loss(weights, tokens, config):
    """The mean cross-entropy of each token, given those before it."""
    logits = next_token_logits(weights, tokens[:-1], config)
    logits = logits - logits.max(axis=-1, keepdims=True)
    chosen = logits[np.arange(len(logits)), tokens[1:]]
    return np.mean(np.log(np.exp(logits).sum(axis=-1)) - chosen)


def model_file(model, name):
    """The path of one file of a model, which is a folder or a name on the Hugging Face hub."""
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def read_config(model):
    config = json.loads(model_file(model, "config.json").read_text())
    for key, value in ARCHITECTURE.items():
        if config.get(key, value) != value:
            raise SystemExit(f"{model} has {key}={config[key]!r}; this example needs {value!r}.")
    return config


def read_tokenizer(model):
    return Tokenizer.from_file(str(model_file(model, "tokenizer.json")))


def read_weights(model):
    not_weights = (".attn.bias", ".attn.masked_bias", "lm_head.weight")  # masks, and a copy of wte
    with ad.checkpoint.CheckpointReader(model_file(model, "model.safetensors")) as file:
        return {
            name.removeprefix("transformer."): file.get_tensor(name).astype(np.float32, copy=False)
            for name in file.names()
            if not name.endswith(not_weights)
        }


def new_state(weights):
    """All that a run needs to go on: the weights, Adam's two averages, and the step."""
    means, squares = ({name: np.zeros_like(w) for name, w in weights.items()} for _ in range(2))
    return {"weights": weights, "means": means, "squares": squares, "step": 0}


def adam_step(state, gradients, rate):
    state["step"] += 1
    size = rate * math.sqrt(1 - 0.999 ** state["step"]) / (1 - 0.9 ** state["step"])
    for name, gradient in gradients.items():
        mean, square = state["means"][name], state["squares"][name]
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        state["weights"][name] -= size * mean / (np.sqrt(square) + 1e-8)


def fine_tune(state, tokens, config, steps, rate, window):
    """Each step learns from the next `window` tokens of the text, and then starts over."""
    starts = range(0, len(tokens) - 1, window)
    with tqdm(range(steps), desc="fine-tuning", unit="step") as progress:
        for _ in progress:
            start = starts[state["step"] % len(starts)]
            piece = tokens[start : start + window + 1]
            value, gradients = ad.value_and_grad(loss)(state["weights"], piece, config)
            adam_step(state, gradients, rate)
            progress.set_postfix(loss=f"{value:.3f}")


def continuation(weights, tokens, config, length):
    """`tokens`, and then `length` times the likeliest next token."""
    tokens = list(tokens)
    for _ in range(length):
        context = np.array(tokens[-config["n_positions"] :])
        tokens.append(next_token_logits(weights, context, config)[-1].argmax())
    return tokens


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a folder or a hub name")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from")
    parser.add_argument("--checkpoint", type=Path, default=Path("gpt2-tuned.safetensors"))
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rate", type=float, default=1e-4)
    options = parser.parse_args(argv)

    config, tokenizer = read_config(options.model), read_tokenizer(options.model)
    text = options.text.read_text(encoding="utf-8") if options.text else TEXT
    tokens = np.array(tokenizer.encode(text).ids)
    if len(tokens) < 2:
        raise SystemExit("The text needs at least two tokens.")
    window = min(128, config["n_positions"])

    state = new_state(read_weights(options.model))
    if options.checkpoint.exists():
        state = ad.checkpoint.restore(options.checkpoint, state)
        print(f"Resuming from {options.checkpoint}")

    def report():
        value = loss(state["weights"], tokens[: window + 1], config)
        sample = tokenizer.decode(continuation(state["weights"], tokens[:4], config, 12))
        print(f"step {state['step']}: loss {value:.4f}, {sample!r}")

    report()
    fine_tune(state, tokens, config, options.steps, options.rate, window)
    report()
    ad.checkpoint.save(options.checkpoint, state)
    print(f"Saved {options.checkpoint}; run again to go on from there.")


if __name__ == "__main__":
    main()
