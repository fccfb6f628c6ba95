"""Ridge-penalised logistic regression on the Wisconsin breast-cancer data (569 x 30)."""

from pathlib import Path

import numpy as np

DATA = Path(__file__).resolve().parents[2] / "examples" / "data" / "breast_cancer.csv"
PENALTY = 0.01


def inputs():
    table = np.loadtxt(DATA, delimiter=",", skiprows=1)
    features, labels = table[:, :-1], table[:, -1].copy()
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    theta = np.random.default_rng(2).normal(scale=0.2, size=features.shape[1] + 1)
    return theta, features, labels


def objective(theta, features, labels):
    weights, bias = theta[:-1], theta[-1]
    logits = features @ weights + bias
    loss = np.mean(np.logaddexp(0.0, logits) - labels * logits)
    return loss + PENALTY * (weights @ weights)


def torch_objective():
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits

    def objective(theta, features, labels):
        weights, bias = theta.split([len(theta) - 1, 1])
        loss = binary_cross_entropy_with_logits(torch.addmv(bias, features, weights), labels)
        return loss + PENALTY * (weights @ weights)

    return objective


def jax_objective():
    import jax
    import jax.numpy as jnp

    def objective(theta, features, labels):
        weights, bias = theta[:-1], theta[-1]
        logits = features @ weights + bias
        loss = jnp.mean(jax.nn.softplus(logits) - labels * logits)
        return loss + PENALTY * (weights @ weights)

    return objective
