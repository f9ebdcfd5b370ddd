"""A fused head gives the loss of the plain one, whatever the model does with its logits."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from pullback.torch import fuse
from tiny_models import LABELS, TOKENS, assert_same_step, step, tiny

CLASS_WEIGHTS = torch.linspace(0.5, 2, 37)


class Model(nn.Module):
    """Its head is tied, so a gradient that came to it by two ways would be counted twice."""

    def __init__(self, loss_of):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.head, self.loss_of = nn.Embedding(37, 8), nn.Linear(8, 37), loss_of
        self.head.weight = self.embedding.weight

    def get_output_embeddings(self):
        return self.head

    def project(self, hidden):
        return self.head(hidden)

    def forward(self, input_ids, labels=None, use_cache=False):
        logits = self.project(self.embedding(input_ids).tanh())
        return self.loss_of(logits, labels), logits


def entropy(logits, labels, **options):
    return F.cross_entropy(logits.reshape(-1, logits.size(-1)), labels.reshape(-1), **options)


class Squares(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.square().mean()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * 2 * x / x.numel()


def masked_in_place(z, y):
    rows = z.view(-1, 37)
    z[..., 1] = -5.0
    return F.cross_entropy(rows, y.flatten())


def scaled_in_place(z, y):
    halved = z / 2
    z *= 3
    return entropy(z, y) + entropy(halved, y)


def measured_without_grad(z, y):
    with torch.no_grad():
        accuracy = (z.argmax(-1) == y).float().mean()
    return entropy(z, y) * (1 + accuracy)


def without_the_function_mode(z, y):
    with torch._C.DisableTorchFunctionSubclass():
        return entropy(z.sin(), y)


FOLLOWED = {
    "plain": entropy,
    "scaled": lambda z, y: entropy(3 * z.float() / 2, y),
    "capped": lambda z, y: entropy(torch.tanh(z / 4) * 2 / 3, y),
    "shifted": lambda z, y: entropy(z[..., :-1, :].contiguous(), y[:, 1:]),
    "flattened": lambda z, y: nn.CrossEntropyLoss()(z.flatten(0, 1), y.flatten()),
    "smoothed": lambda z, y: entropy(z, y, weight=CLASS_WEIGHTS, label_smoothing=0.2),
    "by token": lambda z, y: entropy(z, y, reduction="none").square().sum(),
    "twice": lambda z, y: entropy(z, y) + entropy(z * 2, TOKENS, ignore_index=5, reduction="sum"),
    "checked": lambda z, y: entropy(z, y) if torch.is_tensor(z) and z.ndim == 3 else None,
}
COMPUTED = {
    "z-loss": lambda z, y: entropy(z, y) + z.logsumexp(-1).square().mean(),
    "clamped": lambda z, y: entropy(z.clamp(-1, 1), y),
    "negated": lambda z, y: entropy(z * -1, y),
    "capped twice": lambda z, y: entropy(z.tanh().tanh(), y),
    "rounded": lambda z, y: entropy(z.to(torch.bfloat16).float(), y),
    "fewer classes": lambda z, y: entropy(z[..., 1:], y.clamp(max=35)),
    "fewer classes, by position": lambda z, y: entropy(z[:, :, :36], y.clamp(max=35)),
    "other rows": lambda z, y: F.cross_entropy(z.view(-1, 74), y.flatten()[:12]),
    "classes first": lambda z, y: F.cross_entropy(z.transpose(1, 2), y),
    "probabilities": lambda z, y: F.cross_entropy(z.view(-1, 37), torch.full((24, 37), 1 / 37)),
    "in a list": lambda z, y: entropy(torch.cat([z, z]), torch.cat([y, y])),
    "second operand": lambda z, y: entropy(CLASS_WEIGHTS * z, y),
    "custom Function": lambda z, y: entropy(z, y) + Squares.apply(z.view(-1, 37) * 2),
    "checkpointed": lambda z, y: checkpoint(entropy, z, y, use_reentrant=False),
    "checkpointed, reentrant": lambda z, y: checkpoint(entropy, z, y, use_reentrant=True),
    "hooked": lambda z, y: z.register_hook(torch.square) and entropy(z, y),
    "masked in place": masked_in_place,
    "scaled in place": scaled_in_place,
    "measured without grad": measured_without_grad,
    "below the function mode": without_the_function_mode,
}


@pytest.mark.parametrize("name", FOLLOWED | COMPUTED)
def test_a_use_of_the_logits(name):
    model = Model((FOLLOWED | COMPUTED)[name])
    (_, logits), expected = step(model)
    assert fuse(model).fused == {"head": "linear_cross_entropy"}
    (_, found_logits), found = step(model)
    assert_same_step(found, expected)
    if name in FOLLOWED:
        assert found_logits is None
    else:
        assert type(found_logits) is torch.Tensor
        assert_close(found_logits, logits)


PROJECTIONS = {
    "checkpointed": lambda head, x: checkpoint(head, x, use_reentrant=False),
    "checkpointed, reentrant": lambda head, x: checkpoint(head, x, use_reentrant=True),
    "with another weight": lambda head, x: torch.func.functional_call(
        head, {"weight": head.weight.sin()}, x
    ),
    "under autocast": lambda head, x: torch.autocast("cpu")(head)(x).float(),
}


@pytest.mark.parametrize("name", PROJECTIONS)
def test_a_way_of_calling_the_head(name):
    model = Model(entropy)
    model.project = lambda x: PROJECTIONS[name](model.head, x)
    _, expected = step(model)
    fuse(model)
    assert_same_step(step(model)[1], expected)


@pytest.mark.parametrize(
    "ask", [lambda loss, z: z.register_hook(torch.square), torch.autograd.grad]
)
def test_asking_for_the_gradient_of_the_logits_after_the_loss_is_an_error(ask):
    model = Model(lambda z, y: ask(entropy(z, y), z))
    fuse(model)
    with pytest.raises(RuntimeError, match=r"gradient of the logits.*loss=False"):
        step(model)


def test_a_custom_function_of_logits_that_were_changed_in_place_is_an_error():
    def loss_of(z, y):
        z.mul_(2)
        return Squares.apply(z)

    model = Model(loss_of)
    fuse(model)
    with pytest.raises(RuntimeError, match="changed its logits in place"):
        step(model)


def test_logits_that_the_model_keeps_are_those_of_the_weights_at_the_time():
    kept = []
    model = Model(lambda z, y: kept.append(z / 2) or entropy(z, y))
    step(model)
    fuse(model)
    step(model)
    torch.optim.SGD(model.parameters(), 1.0).step()
    assert_close(kept[1] + 0, kept[0])


def test_logits_are_left_out_only_in_training_mode_with_labels():
    model = tiny()
    expected = model(TOKENS, labels=LABELS)
    fuse(model)
    assert model(TOKENS, None, None, None, None, LABELS).logits is None
    assert "logits" not in model(TOKENS, labels=LABELS)
    assert_close(model(TOKENS, labels=LABELS, return_dict=False)[:2], (expected.loss, None))
    outputs = [model(TOKENS), model.eval()(TOKENS, labels=LABELS)]
    assert "lm_head" not in fuse(model.train(), loss=False).fused
    for output in (*outputs, model(TOKENS, labels=LABELS)):
        assert type(output.logits) is torch.Tensor
        assert_close(output.logits, expected.logits, rtol=1e-4, atol=1e-4)


def test_an_error_in_the_forward_leaves_the_head_as_it_was():
    model = tiny()
    fuse(model)
    with pytest.raises(ValueError, match="into the 37 classes, got 99"):
        model(TOKENS, labels=torch.full_like(TOKENS, 99))
    assert type(model.lm_head(torch.ones(16))) is torch.Tensor


@pytest.mark.parametrize("arguments", [{"shift_labels": TOKENS}, {"num_items_in_batch": 7}])
def test_the_arguments_of_the_loss_keep_their_effect(arguments):
    model = tiny(tie_word_embeddings=True)
    _, expected = step(model, **arguments)
    fuse(model)
    output, found = step(model, **arguments)
    assert output.logits is None
    assert_same_step(found, expected)


def doubled(head):
    forward = head.forward
    head.forward = lambda x: 2 * forward(x)


CHANGES = {
    "hook": lambda head: head.register_forward_hook(lambda _, x, y: y.roll(1, -1)),
    "pre-hook": lambda head: head.register_forward_pre_hook(lambda _, x: x[0].flip(1)),
    "backward hook": lambda head: head.register_full_backward_pre_hook(lambda _, g: (g[0] ** 3,)),
    "wrapper": doubled,
}


@pytest.mark.parametrize("fuses_first", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_a_head_keeps_its_hooks(change, fuses_first):
    plain, model = tiny(), tiny()
    if fuses_first:
        fuse(model)
    for each in (plain, model):
        CHANGES[change](each.lm_head)
    assert fuse(model).skipped == {"lm_head": "has a hook"}
    output, found = step(model)
    assert output.logits is not None
    assert_same_step(found, step(plain)[1])


def test_a_resized_vocabulary_keeps_the_fusion():
    plain, model = tiny(), tiny()
    fuse(model)
    for each in (plain, model):
        torch.manual_seed(0)
        each.resize_token_embeddings(50, mean_resizing=False)
    output, found = step(model)
    assert output.logits is None
    assert_same_step(found, step(plain)[1])


def test_a_flop_counter_is_no_reason_for_logits():
    model = tiny()
    fuse(model)
    with FlopCounterMode(display=False):
        assert step(model)[0].logits is None
