"""Trains a gated network with a distance-to-prototype head on scikit-learn's handwritten digits.

NumPy does the matrix products. pullback does every activation, distance and bias gradient.
"""

import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits
from tqdm import trange

import pullback

Array = NDArray[Any]

PIXELS, HIDDEN, FEATURES, CLASSES = 64, 128, 32, 10
EPOCHS, BATCH, LEARNING_RATE = 30, 64, 3e-3
ACTIVATION = "tanh(x + y)"

rng = np.random.default_rng(0)


def normal(*shape: int, spread: float = 1.0) -> Array:
    return spread * rng.standard_normal(shape, dtype=np.float32)


class Network:
    """Pixels -> SwiGLU -> tanh -> the distance to each class's prototype."""

    def __init__(self) -> None:
        self.weights = {
            "gate": normal(PIXELS, 2 * HIDDEN, spread=PIXELS**-0.5),
            "gate_bias": normal(2 * HIDDEN, spread=0),
            "mix": normal(HIDDEN, FEATURES, spread=HIDDEN**-0.5),
            "mix_bias": normal(FEATURES, spread=0),
            "prototypes": normal(CLASSES, FEATURES, spread=0.5),
        }

    def forward(self, images: Array) -> Array:
        w = self.weights
        self.images = images
        self.packed = pullback.add(images @ w["gate"], w["gate_bias"])
        self.hidden = pullback.swiglu(self.packed)
        self.mixed = self.hidden @ w["mix"]
        self.features = pullback.fused_elemwise_activation(self.mixed, w["mix_bias"], ACTIVATION)
        self.distances = pullback.dist(self.features[:, None], w["prototypes"], axis=-1)
        return np.asarray(self.distances)

    def backward(self, d_distances: Array) -> dict[str, Array]:
        w = self.weights
        d_features, d_prototypes = pullback.dist_grad(
            self.features[:, None], w["prototypes"], d_distances, axis=-1, result=self.distances
        )
        d_mixed, d_mix_bias = pullback.fused_elemwise_activation_grad(
            self.mixed, w["mix_bias"], d_features[:, 0], ACTIVATION
        )
        d_packed, _ = pullback.swiglu_grad(self.packed, None, d_mixed @ w["mix"].T)
        return {
            "gate": self.images.T @ d_packed,
            "gate_bias": pullback.expand_as_grad(w["gate_bias"], d_packed),
            "mix": self.hidden.T @ d_mixed,
            "mix_bias": d_mix_bias,
            "prototypes": d_prototypes,
        }


def cross_entropy(distances: Array, labels: Array) -> tuple[float, Array]:
    """The mean loss, with the nearest prototype as the likeliest class, and its gradient."""
    odds = np.exp(distances.min(axis=1, keepdims=True) - distances)
    chances = odds / odds.sum(axis=1, keepdims=True)
    truth = np.eye(CLASSES, dtype=np.float32)[labels]
    return -float(np.log(chances[truth == 1]).mean()), (truth - chances) / len(labels)


def train(network: Network, images: Array, labels: Array) -> None:
    """RMSProp with a learning rate that falls to zero."""
    mean_squares = {name: np.full_like(w, 1e-4) for name, w in network.weights.items()}
    epochs = trange(EPOCHS, desc="training", unit="epoch", file=sys.stdout)
    for epoch in epochs:
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        losses = []
        for rows in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            loss, d_distances = cross_entropy(network.forward(images[rows]), labels[rows])
            losses.append(loss)
            for name, gradient in network.backward(d_distances).items():
                mean_squares[name] += 0.01 * (gradient**2 - mean_squares[name])
                network.weights[name] -= rate * gradient / (np.sqrt(mean_squares[name]) + 1e-8)
        epochs.set_postfix(loss=f"{np.mean(losses):.3f}", refresh=False)


def numpy_swiglu(packed: Array, grad: Array) -> list[Array]:
    x, y = np.split(packed, 2, axis=-1)
    s = 1 / (1 + np.exp(-x))
    silu = x * s
    return [silu * y, np.concatenate([grad * y * (s + silu * (1 - s)), grad * silu], axis=-1)]


def numpy_tanh(x: Array, bias: Array, grad: Array) -> list[Array]:
    result = np.tanh(x + bias)
    dx = grad * (1 - result * result)
    return [result, dx, dx.sum(axis=0)]


def numpy_dist(x: Array, y: Array, grad: Array) -> list[Array]:
    difference = x - y
    result = np.linalg.norm(difference, axis=-1)
    terms = difference * (grad / result)[..., None]
    return [result, terms.sum(axis=1, keepdims=True), -terms.sum(axis=0)]


def our_swiglu(packed: Array, grad: Array) -> list[Array]:
    return [pullback.swiglu(packed), pullback.swiglu_grad(packed, None, grad)[0]]


def our_tanh(x: Array, bias: Array, grad: Array) -> list[Array]:
    result = pullback.fused_elemwise_activation(x, bias, ACTIVATION)
    return [result, *pullback.fused_elemwise_activation_grad(x, bias, grad, ACTIVATION)]


def our_dist(x: Array, y: Array, grad: Array) -> list[Array]:
    result = pullback.dist(x, y, axis=-1)
    return [result, *pullback.dist_grad(x, y, grad, axis=-1, result=result)]


Job = Callable[..., list[Array]]


def microseconds(job: Job, inputs: list[Array]) -> float:
    return 1e6 * min(timeit.repeat(lambda: job(*inputs), number=10, repeat=7)) / 10


def compare(rows: int) -> bool:
    """Times each family, and checks it against NumPy in float64."""
    jobs: dict[str, tuple[Job, Job, list[Array]]] = {
        "swiglu": (our_swiglu, numpy_swiglu, [normal(rows, 2 * HIDDEN), normal(rows, HIDDEN)]),
        ACTIVATION: (
            our_tanh,
            numpy_tanh,
            [normal(rows, FEATURES), normal(FEATURES), normal(rows, FEATURES)],
        ),
        "dist": (
            our_dist,
            numpy_dist,
            [normal(rows, 1, FEATURES), normal(CLASSES, FEATURES), normal(rows, CLASSES)],
        ),
        "expand_as": (
            lambda x, g: [pullback.expand_as(x, g), pullback.expand_as_grad(x, g)],
            lambda x, g: [np.broadcast_to(x, g.shape).copy(), g.sum(axis=0)],
            [normal(2 * HIDDEN), normal(rows, 2 * HIDDEN)],
        ),
        "tril": (
            lambda x, g: [pullback.tril(x), pullback.tril_grad(g)],
            lambda x, g: [np.tril(x), np.tril(g)],
            [normal(rows, 8, 8), normal(rows, 8, 8)],
        ),
    }
    print(f"\nForward and backward on {rows} rows:")
    print(f"{'':12}{'pullback':>12}{'NumPy':>12}{'speed-up':>10}{'error':>10}")
    errors = []
    for name, (ours, plain, inputs) in jobs.items():
        exact = plain(*(array.astype(np.float64) for array in inputs))
        pairs = zip(ours(*inputs), exact, strict=True)
        errors.append(np.max([abs(a - b).max() / abs(b).max() for a, b in pairs]))
        fast, slow = microseconds(ours, inputs), microseconds(plain, inputs)
        print(f"{name:12}{fast:9.0f} us{slow:9.0f} us{slow / fast:9.1f}x{errors[-1]:10.0e}")
    print("The error is the largest against NumPy in float64, as a share of the largest value.")
    return bool(np.max(errors) < 1e-5)


def main() -> None:
    print(f"pullback {pullback.__version__}: ", end="")
    print(f"{pullback.instruction_set()}, {pullback.get_num_threads()} threads")
    pixels, digits = load_digits(return_X_y=True)
    images, held_out, labels, answers = train_test_split(
        (pixels / 16).astype(np.float32), digits, test_size=0.25, random_state=0, stratify=digits
    )
    network = Network()
    with threadpool_limits(1, "blas"):  # The products are too small to gain from threads.
        train(network, images, labels)
        accuracy = np.mean(network.forward(held_out).argmin(axis=1) == answers)
    print(f"Held-out accuracy: {accuracy:.1%} of {len(answers)} digits")

    if not compare(len(pixels)):
        sys.exit("An op disagrees with NumPy.")
    if accuracy < 0.95:
        sys.exit("The accuracy is below 95%.")


if __name__ == "__main__":
    main()
