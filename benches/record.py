"""Records a long real capture on the CPU, whose names and ids do not repeat as a stretched one's do.

python benches/record.py tensorflow|jax FOLDER [CALLS]
"""

import sys
from importlib import import_module


def tensorflow(folder: str, calls: int = 11000) -> None:
    """Many small ops, in a graph and eagerly."""
    tf = import_module("tensorflow")
    weights = [tf.Variable(tf.random.normal((8, 8), stddev=0.1)) for _ in range(60)]

    def train(x: object) -> None:
        with tf.GradientTape() as tape:
            for weight in weights:
                x = tf.tanh(tf.matmul(x, weight))
            loss = tf.reduce_sum(x)
        for weight, gradient in zip(weights, tape.gradient(loss, weights)):
            weight.assign_sub(1e-3 * gradient)

    step, batch = tf.function(train), tf.ones((4, 8))
    step(batch)
    with tf.profiler.experimental.Profile(folder, tf.profiler.experimental.ProfilerOptions(host_tracer_level=3)):
        for number in range(calls):
            with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
                (step if number % 20 else train)(batch)


def jax(folder: str, calls: int = 3400) -> None:
    """Gradients op by op, so that the Python tracer has much to record."""
    jax = import_module("jax")
    layer = jax.jit(lambda x, weight: jax.numpy.tanh(x @ weight))
    gradient = jax.grad(lambda weight: layer(layer(layer(weight, weight), weight), weight).sum())
    weight, options = jax.numpy.ones((8, 8)), jax.profiler.ProfileOptions()
    options.python_tracer_level = 1
    gradient(weight)
    jax.profiler.start_trace(folder, profiler_options=options)
    for number in range(calls):
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            gradient(weight).block_until_ready()
    jax.profiler.stop_trace()


if __name__ == "__main__":
    {"tensorflow": tensorflow, "jax": jax}[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:]))
