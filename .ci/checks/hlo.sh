# Costs and text agree with JAX's own, and Graphviz and TensorFlow read the graphs.
pip_install jax==0.10.2
command -v dot >/dev/null || quietly sh -c 'apt-get update -qq && apt-get install -y -qq graphviz' >/dev/null
quietly "$venv/bin/python" tests/programs_match_jax.py "$xlake"
quietly "$venv/bin/python" tests/other_tools_read_graphs.py "$xlake" "$shared"
