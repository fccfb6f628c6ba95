"""The loss and gradient of examples/gpt2.py beside those of PyTorch: agreement, time, memory.

    pip install "autodiff-tape[examples]" torch transformers
    python benchmarks/gpt2_beside_torch.py [--model FOLDER] [--tokens 128]

Each engine runs in a process of its own, so its peak memory includes its imports and the
weights. OMP_NUM_THREADS and OPENBLAS_NUM_THREADS set the number of threads. It needs Unix.
Differences are from PyTorch in float64, the first row.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import autodiff as ad

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import gpt2

RUNS = [
    ("torch", "float64"),
    ("tape", "float64"),
    ("torch", "float32"),
    ("tape", "float32"),
    ("jit", "float32"),
]
TOLERANCE = {"float32": 1e-3, "float64": 1e-10}


def torch_step(model, tokens, dtype):
    import torch
    from transformers import GPT2LMHeadModel, logging

    logging.disable_progress_bar()
    network = GPT2LMHeadModel.from_pretrained(model, dtype=dtype).eval()  # no dropout
    tokens = torch.from_numpy(tokens)

    def step():
        network.zero_grad()
        logits = network(tokens[None, :-1], use_cache=False).logits[0]
        value = torch.nn.functional.cross_entropy(logits, tokens[1:])
        value.backward()
        parameters = network.transformer.named_parameters()
        return value.item(), {name: weight.grad.numpy() for name, weight in parameters}

    return step


def our_step(model, tokens, dtype, compiled):
    weights = {name: w.astype(dtype, copy=False) for name, w in gpt2.read_weights(model).items()}
    config = gpt2.read_config(model)
    function = ad.value_and_grad(gpt2.loss)
    function = ad.jit(function) if compiled else function
    return lambda: function(weights, tokens, config)


def measure(engine, model, tokens, dtype, result_file):
    """Seconds for the first call and for the best later one, and the peak in megabytes."""
    if engine == "torch":
        step = torch_step(model, tokens, dtype)
    else:
        step = our_step(model, tokens, dtype, compiled=engine == "jit")
    times = []
    for _ in range(3):
        result = None  # the last gradient is not part of the next call's memory
        start = time.perf_counter()
        result = step()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ad.checkpoint.save(result_file, {"loss": result[0], **result[1]})
    return times[0], min(times[1:]), peak / (2**20 if sys.platform == "darwin" else 2**10)


def differences(result_file, reference_file):
    """The loss, and the relative difference in norm of the gradient that differs most."""
    ours, theirs = map(ad.checkpoint.CheckpointReader, (result_file, reference_file))
    assert ours.shapes() == theirs.shapes()
    pairs = ((ours.get_tensor(name), theirs.get_tensor(name)) for name in theirs.names())
    worst = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
    return ours.get_tensor("loss"), worst


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=128)
    options = parser.parse_args()
    text = gpt2.read_tokenizer(options.model).encode(gpt2.TEXT).ids
    tokens = np.resize(text, options.tokens + 1)

    print(f"{options.model}, {options.tokens} tokens")
    print("engine         first call (s)  later calls (s)  peak (MB)      loss  worst difference")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "-".join(run)) for run in RUNS]
        for (engine, dtype), file in zip(RUNS, files):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                job = pool.submit(measure, engine, options.model, tokens, dtype, file)
                first, later, peak = job.result()
                # Not in this process, whose own peak the next child would start from.
                value, worst = pool.submit(differences, file, files[0]).result()
            figures = f"{first:16.2f}{later:17.2f}{peak:11.0f}{value:10.6f}{worst:18.1e}"
            print(f"{engine:6}{dtype}{figures}", flush=True)
            if engine != "torch" and not worst < TOLERANCE[dtype]:
                raise SystemExit(f"{engine} does not agree with PyTorch.")


if __name__ == "__main__":
    main()
