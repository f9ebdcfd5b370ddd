"""`pullback.jax.linear_cross_entropy`, against its formula in JAX's float64 ops."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import pullback.jax as pj
from pullback._autodiff import head

REDUCTIONS = ["mean", "none"]
OPTIONS = {"label_smoothing": 0.1, "z_loss": 0.01, "scale": 0.7, "softcap": 3.0}

# Optimising the machine code would take most of these tests' time.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def ours(trained, labels, **options):
    hidden, weight, bias, class_weight = trained
    return pj.linear_cross_entropy(
        hidden, weight, labels, bias, class_weight=class_weight, **options
    )


def formula(trained, labels, reduction="mean", **options):
    hidden, weight, bias, class_weight = trained
    counted = labels != options.get("ignore_index", -100)
    z = jnp.where(counted[..., None], hidden, 0) @ weight.T
    z = options.get("scale", 1) * (z if bias is None else z + bias)
    if cap := options.get("softcap"):
        z = cap * jnp.tanh(z / cap)
    size, s = jax.nn.logsumexp(z, -1), options.get("label_smoothing", 0)
    is_label = labels[..., None] == jnp.arange(len(weight))
    w = 1 if class_weight is None else class_weight
    target = w * ((1 - s) * is_label + s / len(weight))
    losses = (target * (size[..., None] - z)).sum(-1) + options.get("z_loss", 0) * size**2
    losses = jnp.where(counted, losses, 0)
    if reduction == "none":
        return losses
    return losses.sum() / ((w * is_label * counted[..., None]).sum() if reduction == "mean" else 1)


def draw(rows=(2, 5), width=4, classes=6, dtype=np.float64):
    """The four trained operands, and labels. Every third row is ignored, and holds NaN."""
    generator = np.random.default_rng(0)
    shapes = (*rows, width), (classes, width), (classes,), (classes,)
    trained = [generator.standard_normal(shape) for shape in shapes]
    trained[-1] = abs(trained[-1]) + 0.5
    labels = np.array(generator.integers(classes, size=rows), np.int32)
    labels.reshape(-1)[1::3] = -100
    trained[0][labels < 0] = np.nan
    return [x.astype(dtype) for x in trained], labels


def outputs(function, trained, labels, gain=1.5, **options):
    """The loss, then the gradients, for a g that differs from row to row."""
    loss, pull = jax.vjp(lambda trained: function(trained, labels, **options), trained)
    grad = gain + np.arange(loss.size, dtype=loss.dtype).reshape(loss.shape)
    return loss, *pull(jnp.zeros_like(loss) + grad)[0]


def compiled(function, *arguments, **options):
    return jit(partial(outputs, function, **options))(*arguments)


def expected(trained, labels, **options):
    return compiled(formula, jax.tree.map(np.float64, trained), labels, **options)


def assert_close(actual, wanted):
    compare = partial(
        np.testing.assert_allclose, rtol=1e-9, atol=1e-12, equal_nan=False, strict=True
    )
    jax.tree.map(compare, jax.device_get(actual), jax.device_get(wanted))


def error(actual, wanted):
    return np.linalg.norm(np.float64(actual) - wanted) / np.linalg.norm(wanted)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    """Four rows, which do not divide ten."""
    monkeypatch.setattr(head, "chunk_rows", lambda *_: 4)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ((2, 5), {"reduction": "mean", "ignore_index": 2, **OPTIONS}),
        ((2, 5), {"reduction": "none", **OPTIONS}),
        ((), {"reduction": "sum"}),
    ],
    ids=str,
)
def test_the_loss_and_its_gradients(rows, options):
    trained, labels = draw(rows)
    labels = np.where(labels < 0, options.get("ignore_index", -100), labels)
    wanted = expected(trained, labels, **options)
    assert_close(compiled(ours, trained, labels, **options), wanted)
    assert_close(ours(trained, labels, **options), wanted[0])


def test_each_row_has_its_own_g():
    with jax.enable_x64(False):
        trained = [jnp.array([[1.0], [2.0]]), jnp.zeros((2, 1)), None, None]
        dweight = outputs(ours, trained, jnp.array([0, 1]), gain=0, reduction="none")[2]
        assert dweight.tolist() == [[1], [-1]]


@pytest.mark.parametrize(("rows", "reduction"), [((5,), "mean"), ((2, 0), "none"), ((0,), "mean")])
def test_with_no_counted_row_all_is_zero(rows, reduction):
    trained, labels = draw(rows)
    found = compiled(ours, trained, np.full_like(labels, -100), reduction=reduction)
    assert [x.shape for x in found[1:]] == [x.shape for x in trained]
    assert not any(np.any(x) for x in jax.device_get(found))


@pytest.mark.parametrize(("dtype", "reduction"), [(jnp.bfloat16, "mean"), (jnp.float16, "none")])
def test_a_16_bit_weights_gradient_is_rounded_once(dtype, reduction):
    """Over 128 chunks. Summed in the dtype, it would be off by several units."""
    trained, labels = draw((768,), dtype=dtype)
    actual, wanted = (
        f(trained, labels, reduction=reduction, gain=-400)
        for f in (partial(compiled, ours), expected)
    )
    assert [x.dtype for x in actual] == [jnp.float32, *[dtype] * 4]
    for x, right in zip(actual, wanted, strict=True):
        assert error(x, right) < (jnp.finfo(dtype).eps / 2 if x.dtype == dtype else 1e-6)


def test_a_loss_scale_keeps_small_float16_gradients():
    """The other class has the probability 1.5e-8, which float16 takes as 0."""
    call = [np.float16([[1]]), np.float32([[9], [-9]]), None, None], np.array([0])
    actual, wanted = compiled(ours, *call, gain=2.0**15), expected(*call, gain=2.0**15)
    assert [x.dtype for x in actual[:3]] == [jnp.float32, jnp.float16, jnp.float32]
    assert max(map(error, actual[:3], wanted)) < 1e-3


def test_an_accelerators_way_has_bfloat16_products_and_no_branch(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    trained, labels = draw((77,), dtype=jnp.bfloat16)
    step = jit(partial(outputs, ours))
    program = str(step.trace(trained, labels).jaxpr)
    assert "BF16_BF16_F32" in program
    assert "cond[" not in program
    assert max(map(error, step(trained, labels), expected(trained, labels))) < 2**-7


@pytest.mark.parametrize(
    ("reduction", "varied", "products"),
    [("mean", (0, 1), 3), ("sum", (0,), 2), ("mean", (1,), 2), ("none", (0, 1), 4)],
)
def test_products_in_a_chunk(reduction, varied, products):
    (hidden, weight, *_), labels = draw()

    def loss(hidden, weight):
        return pj.linear_cross_entropy(hidden, weight, labels, reduction=reduction).sum()

    program = jit(jax.value_and_grad(loss, varied)).lower(hidden, weight).as_text()
    assert program.count("stablehlo.dot_general") == products


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU computes every row")
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_ignored_rows_take_no_chunk(reduction, monkeypatch):
    def counting(logits, labels, **options):
        jax.debug.callback(lambda: chunks.append(1))
        return logits[..., 0]

    monkeypatch.setattr("pullback.jax._head.cross_entropy", counting)
    (trained, labels), chunks = draw((24,)), []
    ours(trained, labels, reduction=reduction).block_until_ready()
    jax.effects_barrier()
    assert len(chunks) == 16 // 4


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_memory_does_not_grow_with_the_rows(reduction, monkeypatch):
    """A chunk takes 16 MiB, and all the logits 4 GiB."""
    monkeypatch.undo()
    shapes = [jax.ShapeDtypeStruct((rows, 8), jnp.float32) for rows in (65536, 16384)]
    step = jit(partial(outputs, ours, reduction=reduction))
    program = step.lower([*shapes, None, None], np.zeros(65536, np.int32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 40 * 2**20


def along_itself(function):
    return lambda trained: jax.jvp(function, [trained], [trained])[1]


def of_sum(function):
    return jax.grad(
        lambda trained: sum(jnp.sin(x).sum() for x in jax.tree.leaves(function(trained)))
    )


TRANSFORMS = {
    "jvp": along_itself,
    "hessian": lambda f: lambda x: jax.hessian(lambda weight: f([x[0], weight, *x[2:]]))(x[1]),
    "reverse twice": lambda f: of_sum(of_sum(f)),
    "remat": lambda f: of_sum(jax.checkpoint(f)),
}


@pytest.mark.parametrize(
    ("name", "reduction"),
    [
        ("jvp", "mean"),
        ("jvp", "none"),
        ("hessian", "mean"),
        ("reverse twice", "none"),
        ("remat", "mean"),
    ],
)
def test_transforms(name, reduction):
    trained, labels = draw()
    trained[3], call = None, {"labels": labels, "reduction": reduction}
    assert_close(*(jit(TRANSFORMS[name](partial(f, **call)))(trained) for f in (ours, formula)))


@pytest.mark.parametrize(
    ("reduction", "axes"),
    [("mean", ([0, None, None, None], 0)), ("none", ([None, 0, 0, 0], None))],
    ids=["rows", "head"],
)
def test_vmap_inside_and_outside_grad(reduction, axes):
    trained, labels = draw()
    pairs = zip([*trained, labels], [*axes[0], axes[1]], strict=True)
    *trained, labels = (x if axis is None else np.stack([x, x[::-1]]) for x, axis in pairs)

    def results(function):
        loss = partial(function, reduction=reduction)
        each = jax.vmap(partial(outputs, loss), axes)(trained, labels)
        return each, outputs(jax.vmap(loss, axes), trained, labels)

    assert_close(*(jit(partial(results, f))() for f in (ours, formula)))


def test_an_exported_function_takes_any_number_of_rows():
    (trained, labels), (rows,) = draw((10,)), jax.export.symbolic_shape("rows")
    hidden = jax.ShapeDtypeStruct((rows, 4), jnp.float64)
    shapes = [hidden, *trained[1:]], jax.ShapeDtypeStruct((rows,), jnp.int32)
    exported = jax.export.export(jax.jit(jax.value_and_grad(ours)))(*shapes)
    loss, gradients = exported.call(trained, labels)
    assert_close((loss, *gradients), expected(trained, labels, gain=1))


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("a", "b"), (kind,) * 2, devices=jax.devices("cpu")[:4])


SHARDINGS = {
    "rows": [P(("a", "b")), P(), P(), P(), P(("a", "b"))],
    "everything": [P(None, "a", "b"), P("a", "b"), P("b"), P("a"), P()],
}


@pytest.mark.parametrize(
    ("kind", "sharded", "reduction"),
    [
        (AxisType.Auto, "rows", "mean"),
        (AxisType.Auto, "everything", "none"),
        (AxisType.Explicit, "rows", "none"),
        (AxisType.Explicit, "everything", "mean"),
    ],
)
def test_any_sharding_gives_the_unsharded_result(kind, sharded, reduction):
    trained, labels = draw((4, 10))
    wanted = expected(trained, labels, reduction=reduction)
    with jax.set_mesh(mesh := mesh_of(kind)):
        shardings = [NamedSharding(mesh, spec) for spec in SHARDINGS[sharded]]
        *trained, labels = jax.device_put([*trained, labels], shardings)
        program = jit(partial(outputs, ours, reduction=reduction)).lower(trained, labels).compile()
        assert_close(program(trained, labels), wanted)
    if sharded == "rows":
        assert not re.search(r"(all-gather|all-to-all|collective-permute)\(", program.as_text())


def test_inside_shard_map():
    trained, labels = draw((4, 10))
    wanted = expected(trained, labels, reduction="sum")
    with jax.set_mesh(mesh_of(AxisType.Auto)):
        loss = jax.shard_map(
            lambda *shards: jax.lax.psum(ours(*shards, reduction="sum"), "a"),
            in_specs=([P("a"), P(), P(), P()], P("a")),
            out_specs=P(),
        )
        assert_close(compiled(loss, trained, labels), wanted)


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"labels": np.array([0, 4])}, ValueError, "labels must be .* 4 classes, got 4"),
        ({"labels": np.zeros(2)}, TypeError, "labels must be integers, got float64"),
        ({"labels": np.array([0])}, ValueError, r"labels must have .* \(2,\), got \(1,\)"),
        ({"weight": None}, TypeError, "weight must be an array"),
        ({"weight": np.ones((3, 4))}, ValueError, r"weight must .* \(classes, 3\), got \(3, 4\)"),
        ({"reduction": "max"}, ValueError, "reduction must be one of .*max"),
    ],
)
def test_errors(change, kind, message):
    given = {"hidden": np.ones((2, 3)), "weight": np.ones((4, 3)), "labels": np.array([0, 1])}
    on_the_cpu = jax.default_device(jax.devices("cpu")[0])
    with on_the_cpu, pytest.raises(kind, match=f"^linear_cross_entropy: {message}"):
        pj.linear_cross_entropy(**given | change)


def test_a_traced_label_is_checked_when_it_is_known():
    given = jax.device_put(
        (np.ones((2, 3)), np.ones((4, 3)), np.array([0, 4])), jax.devices("cpu")[0]
    )
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"labels must be .* got 4"):
        jit(pj.linear_cross_entropy)(*given).block_until_ready()


def test_derivatives_work_where_rank_promotion_is_refused():
    def loss(hidden, weight, class_weight):
        labels = jnp.array([[0, 2], [1, -100]])
        normed = pj.layer_norm(pj.rms_norm(hidden, class_weight), class_weight, class_weight)
        head_loss = pj.linear_cross_entropy(normed, weight, labels, class_weight=class_weight)
        return head_loss + pj.cross_entropy(normed, labels, class_weight=class_weight)

    operands = jnp.arange(12.0).reshape(2, 2, 3) ** 2, jnp.eye(3), jnp.arange(1.0, 4)

    def derivatives():
        gradient = jax.grad(loss, (0, 1, 2))
        return jit(lambda *a: (jax.jvp(loss, a, a), jax.jvp(gradient, a, a)))(*operands)

    with jax.numpy_rank_promotion("raise"):
        strict = derivatives()
    jax.tree.map(np.testing.assert_array_equal, strict, derivatives())


def test_a_huge_unsigned_label_does_not_wrap_to_ignore_index():
    with pytest.raises(ValueError, match="labels must be"):
        pj.linear_cross_entropy(jnp.ones((1, 4)), jnp.ones((5, 4)), np.uint32([2**32 - 100]))
