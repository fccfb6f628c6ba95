"""examples/gpt2.py on a tiny made-up model. benchmarks/ compares the real one with PyTorch."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from tokenizers import Tokenizer, models, pre_tokenizers

import autodiff as ad

gpt2 = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples/gpt2.py"))

CONFIG = {"n_layer": 2, "n_head": 2, "n_positions": 24, "layer_norm_epsilon": 1e-5}
WIDTH = 8


@pytest.fixture
def model(tmp_path):
    words = {word: number for number, word in enumerate(sorted(set(gpt2.TEXT.split())))}
    tokenizer = Tokenizer(models.WordLevel(words))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))

    layer = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    parts = {f"h.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    shapes = {"wte.weight": (len(words), WIDTH), "wpe.weight": (24, WIDTH), "h.0.attn.bias": (1,)}
    for name, shape in {**parts, "ln_f": (WIDTH,)}.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    weights = {f"transformer.{k}": rng.normal(0, 0.5, s).astype("f2") for k, s in shapes.items()}
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    return tmp_path


def test_the_gradient_of_each_weight_matches_finite_differences(model):
    weights = {name: w.astype(float) for name, w in gpt2.read_weights(model).items()}
    tokens = np.array([3, 1, 4, 1, 5, 9])
    gradients = ad.grad(gpt2.loss)(weights, tokens, CONFIG)
    rng = np.random.default_rng(1)
    for name, weight in weights.items():
        step = 1e-6 * rng.normal(size=weight.shape)
        up, down = (gpt2.loss({**weights, name: weight + s}, tokens, CONFIG) for s in (step, -step))
        assert np.vdot(gradients[name], step) == pytest.approx((up - down) / 2, 1e-6, 1e-14), name


def test_a_position_sees_no_later_token(model):
    weights = gpt2.read_weights(model)
    one, other = (gpt2.next_token_logits(weights, np.array([3, 1, t]), CONFIG) for t in (4, 5))
    assert one.dtype == np.float32
    np.testing.assert_array_equal(one[:2], other[:2])
    assert not np.allclose(one[2], other[2])


def test_it_learns_and_a_resumed_run_equals_an_unbroken_one(model, capsys):
    def run(name, steps):
        gpt2.main([f"--model={model}", f"--checkpoint={model / name}", steps, "--rate=0.02"])
        return ad.checkpoint.load(model / name)

    unbroken = run("unbroken", "--steps=6")
    run("resumed", "--steps=4")
    resumed = run("resumed", "--steps=2")
    np.testing.assert_equal(resumed, unbroken)
    assert resumed["step"] == 6
    assert "6/6" in capsys.readouterr().err

    tokens = np.array(gpt2.read_tokenizer(model).encode(gpt2.TEXT).ids[:25])
    before = gpt2.loss(gpt2.read_weights(model), tokens, CONFIG)
    assert gpt2.loss(resumed["weights"], tokens, CONFIG) < before - 0.1


def test_another_architecture_is_refused(model):
    (model / "config.json").write_text(json.dumps({**CONFIG, "activation_function": "relu"}))
    with pytest.raises(SystemExit, match="activation_function='relu'"):
        gpt2.main([f"--model={model}"])
