"""The public names and signatures, which callers rely on."""

import importlib.metadata
import subprocess
import sys

import pytest

import pullback
from calls import signature

SIGNATURES = """
swiglu(x, y=None, *, out=None)
swiglu_grad(x, y, grad, *, needs=(True, True), accumulate=False, out=None)
p_norm(x, p=2.0, axis=None, *, keepdim=False, dtype=None, out=None)
p_norm_grad(x, grad, p=2.0, axis=None, *, keepdim=False, result=None, accumulate=False, out=None)
dist(x, y, p=2.0, axis=None, *, keepdim=False, dtype=None, out=None)
dist_grad(x, y, grad, p=2.0, axis=None, *, keepdim=False, result=None, needs=(True, True), \
accumulate=False, out=None)
cdist(x1, x2, p=2.0, *, squared=False, out=None)
cdist_grad(x1, x2, grad, p=2.0, *, squared=False, result=None, needs=(True, True), \
accumulate=False, out=None)
nearest(x1, x2, p=2.0, *, k=1, squared=False, lengths1=None, lengths2=None, exclude_self=False, \
out=None)
nearest_grad(x1, x2, indices, grad, p=2.0, *, squared=False, needs=(True, True), \
accumulate=False, out=None)
fused_elemwise_activation(x, y, functors, *, axis=None, scale=None, save_intermediate=False, \
out=None)
fused_elemwise_activation_grad(x, y, grad, functors, *, axis=None, scale=None, result=None, \
intermediate=None, needs=(True, True), accumulate=False, out=None)
tril(x, diagonal=0, *, out=None)
tril_grad(grad, diagonal=0, *, accumulate=False, out=None)
triu(x, diagonal=0, *, out=None)
triu_grad(grad, diagonal=0, *, accumulate=False, out=None)
expand(x, shape, *, out=None)
expand_grad(x, grad, *, accumulate=False, out=None)
expand_as(x, y, *, out=None)
expand_as_grad(x, grad, *, accumulate=False, out=None)
sum(x, axis=None, *, keepdim=False, dtype=None, out=None)
add(x, y, *, out=None)
subtract(x, y, *, out=None)
scale(x, scale=1.0, bias=0.0, *, bias_after_scale=True, out=None)
full(shape, value, dtype=None, *, out=None)
copy(x, *, out=None)
rms_norm(x, weight=None, *, eps=1e-06, offset=0.0, out=None)
rms_norm_grad(x, weight, grad, *, eps=1e-06, offset=0.0, needs=(True, True), out=None, \
accumulate=False)
add_rms_norm(x, residual, weight=None, *, eps=1e-06, offset=0.0, out=None)
add_rms_norm_grad(total, weight, grad, grad_total=None, *, eps=1e-06, offset=0.0, \
needs=(True, True), out=None, accumulate=False)
layer_norm(x, weight=None, bias=None, *, eps=1e-05, out=None)
layer_norm_grad(x, weight, grad, *, eps=1e-05, needs=(True, True, True), out=None, accumulate=False)
gated(x, y=None, activation='silu', *, interleaved=False, limit=None, alpha=1.0, offset=0.0, \
out=None)
gated_grad(x, y, grad, activation='silu', *, interleaved=False, limit=None, alpha=1.0, offset=0.0, \
needs=(True, True), out=None, accumulate=False)
rope(x, cos, sin, *, interleaved=False, out=None)
rope_grad(grad, cos, sin, *, interleaved=False, out=None, accumulate=False)
cross_entropy(logits, labels, *, reduction='mean', ignore_index=-100, label_smoothing=0.0, \
z_loss=0.0, scale=1.0, softcap=None, class_weight=None, save_stats=False, out=None)
cross_entropy_grad(logits, labels, grad, *, reduction='mean', ignore_index=-100, \
label_smoothing=0.0, z_loss=0.0, scale=1.0, softcap=None, class_weight=None, stats=None, \
return_loss=False, out=None, accumulate=False)
kernels()
set_num_threads(n)
get_num_threads()
instruction_set()
gpu_count()
release_cached_memory()
""".strip().splitlines()


def test_signatures():
    functions = [getattr(pullback, name) for name in pullback.__all__ if name != "Shape"]
    assert sorted(map(signature, functions)) == sorted(SIGNATURES)
    assert all(function.__doc__ for function in functions)


def test_version():
    assert pullback.__version__ == importlib.metadata.version("pullback")


def test_kernels_lists_every_op():
    keys = pullback.kernels()
    assert ("swiglu_grad", "cpu", "bfloat16") in keys
    assert ("swiglu", "cpu", "int32") not in keys
    assert {line.split("(")[0] for line in SIGNATURES if "out=" in line} <= {key[0] for key in keys}


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_importing_loads_no_framework():
    program = "import sys, pullback; print({'torch', 'jax', 'paddle'} & sys.modules.keys())"
    assert run_python(program).stdout == "set()\n"


@pytest.mark.parametrize("framework", ["torch", "jax", "paddle"])
def test_a_missing_framework_names_its_package(framework):
    program = f"import sys; sys.modules['{framework}'] = None; import pullback.{framework}"
    last_line = run_python(program).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError")
    assert last_line.endswith("pip install " + framework.replace("paddle", "paddlepaddle"))
