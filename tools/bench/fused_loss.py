"""Times linear_cross_entropy beside our bare product and PyTorch's loss, by the method in docs/performance.md."""

import argparse
import random
import statistics
from collections.abc import Callable

import torch
from pytorch_peers import BANDS, Sides, graph_microseconds, normal, parse_with_seed, report
from torch import Tensor
from torch.nn import functional

import sylvite.torch as st

Shape = tuple[int, int, int]
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]

FIXED = (8192, 128256, 2048)
VOCABULARIES = (32000, 262144)
WIDTHS = (768, 1024, 1536, 2048, 2560, 3072, 4096, 5120, 8192)


def their_loss(x: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(x, weight), targets, reduction="none")


def draw_shape(chance: random.Random, band: tuple[int, int]) -> Shape:
    """A vocabulary is a multiple of 8. The bare product is so slow to store other rows that it would flatter us."""
    least, most = VOCABULARIES
    return chance.randint(*band), round(least * (most / least) ** chance.random() / 8) * 8, chance.choice(WIDTHS)


def draw_inputs(m: int, n: int, k: int) -> tuple[Tensor, Tensor, Tensor]:
    return normal(m, k), normal(n, k).div_(k**0.5), torch.randint(n, (m,), device="cuda")


def time_forward(shape: Shape) -> list[float]:
    x, weight, targets = draw_inputs(*shape)
    exact = functional.cross_entropy(x[-8:].float() @ weight.float().T, targets[-8:], reduction="none")
    torch.testing.assert_close(st.linear_cross_entropy(x, weight, targets)[-8:], exact, rtol=1e-4, atol=1e-4)
    # Together they exceed L2 several times.
    weights = [weight, *(weight.clone() for _ in range(2**28 // weight.nbytes))]

    def on_each(loss: Loss) -> Callable[[], object]:
        return lambda: [loss(x, each, targets) for each in weights]

    sides: Sides = {
        "fused loss": on_each(st.linear_cross_entropy),
        "bare product": on_each(lambda x, weight, _: st.matmul(x, weight.T)),
        "PyTorch": on_each(their_loss),
    }
    repeats = 4 if shape[0] <= 512 else 1
    return report("x".join(map(str, shape)), graph_microseconds(sides, len(weights), repeats, rounds=8))


def time_both_passes(shape: Shape) -> None:
    x, weight, targets = draw_inputs(*shape)

    def step(loss: Loss) -> Callable[[], object]:
        def run() -> object:
            leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()
            return torch.autograd.grad(loss(*leaves, targets).mean(), leaves)

        return run

    sides: Sides = {"fused loss": step(st.linear_cross_entropy), "PyTorch": step(their_loss)}
    for name, work in sides.items():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        print(f"{name} takes {(torch.cuda.max_memory_allocated() - before) / 2**20:.0f} MB, with the gradients")
    report("With the backward pass", graph_microseconds(sides, repeats=1, rounds=6))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drawn", type=int, default=8, help="how many shapes to draw for each band of rows")
    options = parse_with_seed(parser)
    print(f"On {torch.cuda.get_device_name()}, with --seed {options.seed}")
    time_forward(FIXED)
    time_both_passes(FIXED)
    chance = random.Random(options.seed)
    for band in BANDS:
        ratios = [time_forward(draw_shape(chance, band)) for _ in range(options.drawn)]
        for name, each in zip(("bare product", "PyTorch"), zip(*ratios, strict=True), strict=False):
            mean, least = statistics.geometric_mean(each), min(each)
            print(f"{band[0]} to {band[1]} rows, {name}: mean {mean:.3f}, least {least:.3f}")


if __name__ == "__main__":
    main()
