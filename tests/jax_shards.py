"""Checks derivatives under shard_map against those of the whole batch. It needs four devices."""

import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import opsc.jax

jax.config.update("jax_enable_x64", True)
MESH = Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))
random = np.random.default_rng(0)


def assert_same(actual, expected):
    for pair in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-9)


def summed(loss, specs, axes, **options):
    def total(*arrays):
        return jax.lax.psum(loss(*arrays), axes)

    return jax.shard_map(total, mesh=MESH, in_specs=specs, out_specs=P(), **options)


def convolution(weight, image, offset):
    return (opsc.jax.deform_conv2d(image, offset, weight) ** 2).sum()


def gradients(loss):
    return jax.grad(loss, (0, 1, 2))


def second_derivatives(loss):
    def run(*point):
        tangent, pullback = jax.jvp(gradients(loss), point, point), jax.vjp(gradients(loss), *point)
        return jax.jvp(loss, point, point), tangent, pullback[1](point)

    return run


# A weight that all shards share.
point = [random.standard_normal(shape) for shape in [(3, 2, 1, 1), (4, 2, 3, 3), (4, 2, 3, 3)]]
specs, expected = (P(), P("a"), P("a")), gradients(convolution)(*point)
inside = jax.shard_map(gradients(convolution), mesh=MESH, in_specs=specs, out_specs=specs)
assert_same(inside(*point), expected)
assert_same(jax.jit(inside)(*point), expected)
for check in (True, False):
    outside = summed(convolution, specs, "a", check_vma=check)
    assert_same(jax.jit(gradients(outside))(*point), expected)
assert_same(
    *[
        jax.jit(second_derivatives(f))(*point)
        for f in (summed(convolution, specs, "a"), convolution)
    ]
)


# Inputs that vary along different axes, with saved state, under vmap and scan.
def distances(first, second):
    def step(total, cloud):
        pairs = jax.vmap(lambda other: opsc.jax.chamfer_distance(cloud, other)[0].sum())(second)
        return total, pairs.sum()

    return jax.lax.scan(step, None, first)[1].sum()


clouds = random.standard_normal((2, 4, 1, 5, 2))
sharded = summed(distances, (P("a"), P("b")), ("a", "b"))
assert_same(*[jax.jit(jax.grad(f, (0, 1)))(*clouds) for f in (sharded, distances)])

# The transpose in a shared input is a sum too.
weight, image, offset = point


def layer(weight, image, offset):
    return opsc.jax.deform_conv2d(image, offset, weight)


spread = jax.shard_map(layer, mesh=MESH, in_specs=specs, out_specs=P("a"))
transposed = jax.linear_transpose(lambda weight: spread(weight, image, offset), weight)
assert_same(jax.jit(transposed)(2 * layer(*point)), expected[0])
