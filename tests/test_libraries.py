"""The private and low-level parts of torch and Numba that ginc uses. A failure names the part."""

import re
from pathlib import Path

import numba
import numpy as np
import torch

import ginc
from ginc.hmm import lanes
from ginc.training import torch_private

PRIVATE = re.compile(
    r"torch(\.\w+)*\._[a-z]|torch\.ops\.|from torch\S* import _"
    r"|numba\.(core|np|cpython|_)|llvmlite"
)


def test_private_calls_stay_in_two_modules():
    sources = Path(ginc.__file__).parent.rglob("*.py")
    users = {path.name for path in sources if PRIVATE.search(path.read_text())}
    assert users == {"torch_private.py", "lanes.py"}


def test_torch_says_whether_onednn_has_bfloat16():
    assert isinstance(torch_private.onednn_has_bfloat16(), bool)
    capabilities = torch.cpu.get_capabilities()
    assert capabilities["architecture"] != "x86_64" or "avx512_bf16" in capabilities


def test_torchs_operations_on_lists_equal_a_loop():
    tensors, updates = torch.linspace(-1, 1, 36).view(2, 2, 3, 3)
    expected = (tensors * 0.9).add(updates, alpha=-0.3)
    torch_private.scale_all(tensors.unbind(), 0.9)
    torch_private.add_all(tensors.unbind(), updates.unbind(), -0.3)
    assert torch.equal(tensors, expected)


def test_torch_can_pass_over_a_failure_to_compile():
    def no_compiler(graph, inputs):
        raise RuntimeError("no compiler")

    torch_private.run_eagerly_if_compiling_fails(True)
    try:
        assert torch.compile(lambda x: x + 1, backend=no_compiler)(torch.ones(1)) == 2
    finally:
        torch_private.run_eagerly_if_compiling_fails(False)


def test_inductor_knows_our_options():
    torch.compile(lambda x: x, options=torch_private.CPU_COMPILER_OPTIONS)  # it checks the names


def test_numbas_low_level_api_addresses_lanes():
    @numba.njit
    def square_and_sum(array):
        value = lanes.load(array, (1, 2))
        lanes.store(array, (0, 1), value * value + lanes.repeat(1.0))
        return lanes.total(value)

    array = np.arange(48.0).reshape(2, 3, lanes.WIDTH)
    assert square_and_sum(array) == array[1, 2].sum()
    assert (array[0, 1] == array[1, 2] ** 2 + 1).all()
