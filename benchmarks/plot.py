"""Draw docs/performance.png from the file that `run.py --json FILE` wrote."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

comparison = json.loads(Path(sys.argv[1]).read_text())["summary"]["autodiff jit / jax jit"]
names, ratios = zip(*sorted(comparison["ratios"].items(), key=lambda item: -item[1]))

figure, axes = plt.subplots(figsize=(7, 3.8), layout="constrained")
axes.bar_label(axes.barh(names, ratios, color="#2a6f97"), fmt="%.2f", padding=3)
axes.axvline(1, color="black", linewidth=1)
axes.text(1.01, len(names) - 1, "JAX", va="center")
axes.set_xlim(0, max(1.15, 1.1 * ratios[0]))
axes.set_xlabel("Time of a compiled gradient over JAX's, one core (less is better)")
axes.set_title(f"Geometric mean {comparison['geomean']:.2f}", loc="left")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).parent.parent / "docs" / "performance.png", dpi=110)
