"""Fits one point cloud to another with a Chamfer loss, and saves a before-and-after picture."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import trange

import pullback

Array = NDArray[Any]

POINTS, STEPS, STEP_SIZE, MOMENTUM = 3000, 150, 0.02, 0.8


def sphere(rng: np.random.Generator) -> Array:
    points = rng.standard_normal((POINTS, 3), dtype=np.float32)
    return np.asarray(points / pullback.p_norm(points, axis=-1, keepdim=True))


def torus(rng: np.random.Generator) -> Array:
    around, across = rng.uniform(0, 2 * np.pi, (2, POINTS)).astype(np.float32)
    radius = 1.2 + 0.35 * np.cos(across)
    return np.stack([radius * np.cos(around), radius * np.sin(around), 0.35 * np.sin(across)], -1)


def chamfer(cloud: Array, target: Array) -> tuple[float, Array]:
    """The distances from each point to the other cloud, summed, and their gradient in `cloud`."""
    to_target, picked = pullback.nearest(cloud, target)
    to_cloud, picking = pullback.nearest(target, cloud)
    ones = np.ones_like(to_target)
    pushed, _ = pullback.nearest_grad(cloud, target, picked, ones, needs=(True, False))
    _, pulled = pullback.nearest_grad(target, cloud, picking, ones, needs=(False, True))
    return float(to_target.sum() + to_cloud.sum()), pullback.add(pushed, pulled)


def fit(cloud: Array, target: Array) -> Array:
    velocity = np.zeros_like(cloud)
    with trange(STEPS, desc="fitting") as progress:
        for step in progress:
            loss, gradient = chamfer(cloud, target)
            # A point that many others pick gets the sum of their pulls, so clip it.
            velocity = MOMENTUM * velocity + (1 - MOMENTUM) * np.clip(gradient, -2, 2)
            cloud = cloud - STEP_SIZE * min(1, 3 * (1 - step / STEPS)) * velocity
            progress.set_postfix(mean_distance=f"{loss / (2 * POINTS):.4f}")
    return cloud


def draw(clouds: dict[str, Array], target: Array, path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    for place, (title, cloud) in enumerate(clouds.items(), 1):
        axes = figure.add_subplot(1, len(clouds), place, projection="3d", computed_zorder=False)
        axes.scatter(*target.T, s=2, color="silver", label="target")
        axes.scatter(*cloud.T, s=2, color="tab:blue", label="cloud")
        distance = chamfer(cloud, target)[0] / (2 * POINTS)
        limits = (-1.3, 1.3)
        axes.set(title=f"{title}: mean distance {distance:.3f}")
        axes.set(xlim=limits, ylim=limits, zlim=limits, box_aspect=(1, 1, 1))
        axes.set_axis_off()
    axes.legend(markerscale=5, loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, default=Path("chamfer.png"))
    path = parser.parse_args().picture
    if not path.parent.is_dir():
        parser.error(f"there is no folder {path.parent}")

    rng = np.random.default_rng(0)
    start, target = sphere(rng), torus(rng)
    draw({"before": start, "after": fit(start, target)}, target, path)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
