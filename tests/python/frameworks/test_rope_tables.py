"""The manual's recipes for the rotary tables of transformers."""

import importlib

import pytest
import torch
import transformers
from torch.testing import assert_close

from pullback.torch import rope


def first_half(table):
    return table[..., : table.shape[-1] // 2]


@pytest.mark.parametrize(
    ("family", "name", "entries", "interleaved"),
    [
        ("llama", "Llama", first_half, False),
        ("phi", "Phi", first_half, False),
        ("gpt_neox", "GPTNeoX", first_half, False),
        ("gpt_oss", "GptOss", lambda table: table, False),
        ("glm4", "Glm4", first_half, True),
        ("cohere", "Cohere", lambda table: table[..., ::2], True),
    ],
)
def test_it_turns_as_the_model_does(family, name, entries, interleaved):
    model = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    config = getattr(transformers, f"{name}Config")()
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    q = torch.randn(2, 3, 6, size, generator=torch.Generator().manual_seed(0))
    cos, sin = getattr(model, f"{name}RotaryEmbedding")(config)(q, torch.arange(6)[None])

    turned = q[..., : cos.shape[-1]] if family == "phi" else q  # Its attention does the slicing.
    expected = model.apply_rotary_pos_emb(turned, turned, cos, sin)[0]
    expected = torch.cat([expected, q[..., turned.shape[-1] :]], -1)
    tables = (entries(table)[:, None] for table in (cos, sin))
    assert_close(rope(q, *tables, interleaved=interleaved), expected)
