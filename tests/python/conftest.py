import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
needs_hopper = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0), reason="it needs Hopper"
)
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def whole(device):
    """Makes tensors of small integers, whose products are exact."""
    return lambda *shape, dtype=torch.bfloat16: torch.randint(-2, 3, shape).float().to(dtype).to(device)
