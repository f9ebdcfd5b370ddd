"""Fits one point cloud to another with a Chamfer loss in PyTorch, and draws before and after."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import trange

import pullback.torch as pt

POINTS, STEPS, STEP_SIZE, MOMENTUM = 3000, 150, 0.02, 0.8


def sphere() -> Tensor:
    points = torch.randn(POINTS, 3)
    return points / pt.p_norm(points, dim=-1, keepdim=True)


def torus() -> Tensor:
    around, across = 2 * torch.pi * torch.rand(2, POINTS)
    radius = 1.2 + 0.35 * across.cos()
    return torch.stack([radius * around.cos(), radius * around.sin(), 0.35 * across.sin()], -1)


def fit(cloud: Tensor, target: Tensor) -> Tensor:
    velocity = torch.zeros_like(cloud)
    with trange(STEPS, desc="fitting") as progress:
        for step in progress:
            cloud = cloud.detach().requires_grad_()
            loss = pt.chamfer(cloud, target, squared=False, reduction="sum")
            (gradient,) = torch.autograd.grad(loss, cloud)
            # A point that many others pick gets the sum of their pulls, so clip it.
            velocity = MOMENTUM * velocity + (1 - MOMENTUM) * gradient.clip(-2, 2)
            cloud = cloud - STEP_SIZE * min(1, 3 * (1 - step / STEPS)) * velocity
            progress.set_postfix(mean_distance=f"{loss.item() / (2 * POINTS):.4f}")
    return cloud.detach()


def draw(clouds: dict[str, Tensor], target: Tensor, path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    for place, (title, cloud) in enumerate(clouds.items(), 1):
        axes = figure.add_subplot(1, len(clouds), place, projection="3d", computed_zorder=False)
        axes.scatter(*target.numpy().T, s=2, color="silver", label="target")
        axes.scatter(*cloud.numpy().T, s=2, color="tab:blue", label="cloud")
        distance = pt.chamfer(cloud, target, squared=False).item() / 2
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

    torch.manual_seed(0)
    start, target = sphere(), torus()
    draw({"before": start, "after": fit(start, target)}, target, path)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
