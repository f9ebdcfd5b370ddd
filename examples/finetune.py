"""Fine-tunes a pretrained language model on one passage, with and without `pullback.torch.patch`.

It trains all the weights and then a LoRA adapter, checks that the losses agree and that every
trainable tensor gets a gradient, and reports the step time and the memory saved for the backward.
"""

import argparse
import copy
import pydoc_data.topics
import statistics
import sys
import time
from dataclasses import dataclass, field
from typing import Any

import peft
import torch
from tqdm import trange
from transformers import AutoModelForCausalLM, AutoTokenizer

import pullback.torch


@dataclass
class Run:
    model: Any
    losses: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.trainable = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        self.optimizer = torch.optim.AdamW(self.trainable.values(), lr=1e-4)

    def step(self, tokens: torch.Tensor) -> None:
        start = time.perf_counter()
        self.optimizer.zero_grad()
        loss = self.model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        self.optimizer.step()
        self.losses.append(loss.item())
        self.seconds.append(time.perf_counter() - start)

    def without_gradient(self) -> list[str]:
        return [name for name, p in self.trainable.items() if p.grad is None or not p.grad.any()]

    def saved_mib(self, tokens: torch.Tensor) -> float:
        """The memory that autograd keeps for the backward, other than the weights."""
        sizes: dict[int, int] = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self.model(tokens, labels=tokens, use_cache=False)
        weights = {p.untyped_storage().data_ptr() for p in self.model.parameters()}
        return sum(size for address, size in sizes.items() if address not in weights) / 2**20


def compare(title: str, model: Any, tokens: torch.Tensor, steps: int) -> bool:
    """The two runs take turns, so that both meet the same load on the machine."""
    runs = {"plain": Run(model), "patched": Run(copy.deepcopy(model))}
    plain, patched = runs.values()
    changed = pullback.torch.patch(patched.model)
    for _ in trange(steps, desc=title, unit="step", file=sys.stdout):
        for run in runs.values():
            run.step(tokens)

    for name, run in runs.items():
        print(
            f"  {name:8} loss {run.losses[0]:.4f} to {run.losses[-1]:.4f},"
            f" median step {statistics.median(run.seconds[1:]):.2f} s,"
            f" {run.saved_mib(tokens):.0f} MiB saved for the backward"
        )
    gap = max(abs(a - b) for a, b in zip(plain.losses, patched.losses, strict=True))
    missing = patched.without_gradient()
    print(f"  {len(changed)} modules patched; the losses differ by at most {gap:.0e};", end=" ")
    print(f"{len(patched.trainable) - len(missing)} of {len(patched.trainable)} have gradients")
    return bool(changed) and gap < 1e-3 and not missing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=6, help="at least 2")
    parser.add_argument("--tokens", type=int, default=256, help="the length of the passage")
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be at least 2")

    device = "cuda" if torch.cuda.is_available() and pullback.gpu_count() else "cpu"
    text = "\n".join(pydoc_data.topics.topics.values())  # Python's own reference manual.
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    passage = tokenizer(text, return_tensors="pt", truncation=True, max_length=options.tokens)
    tokens = passage.input_ids.to(device)

    def load() -> Any:
        return AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(device)

    torch.manual_seed(0)
    lora = peft.LoraConfig(r=8, target_modules="all-linear")
    agree = compare("all weights", load(), tokens, options.steps)
    agree &= compare("LoRA", peft.get_peft_model(load(), lora), tokens, options.steps)
    if not agree:
        sys.exit("The patched model does not train as the plain one does.")


if __name__ == "__main__":
    main()
