# Models run on the real LiteRT, and give what its Python interpreter gives.
pip_install ai-edge-litert==2.4.1 pytest==9.2.0
# Later TensorFlow wheels no longer hold the Flex delegate. Only this one's libraries are used.
flex=target/tensorflow-2.17.1
[[ -d $flex ]] || pip_install --no-deps --no-compile --only-binary :all: --python-version 3.11 --target "$flex" tensorflow-cpu==2.17.1
# Mesa's Vulkan driver for CPUs stands in for a GPU.
vulkan=$PWD/target/vulkan
[[ -d $vulkan ]] || micromamba create --quiet --yes --prefix "$vulkan" --channel conda-forge mesa-lavapipe libvulkan-loader
XLAKE=$xlake XLAKE_SHARED=$shared VULKAN=$vulkan FLEX_LIBRARY=$flex/tensorflow/libtensorflow_cc.so.2 \
    "$venv/bin/python" -m pytest --quiet -p no:cacheprovider tests/litert
