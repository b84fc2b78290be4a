"""Converts a pretrained text encoder to BF16 and to FP8, and prints its agreement with the original, and the times.

It needs the sylvite and transformers packages.
"""

import argparse
import copy
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

import sylvite.torch

SENTENCES = [
    "The tide comes in twice a day.",
    "A matrix product spends most of its energy moving its operands.",
    "She planted beans along the south wall, where the frost lifts first.",
    "Which train stops at the airport?",
    "Potassium chloride crystallises in cubes.",
    "The committee put off its decision until the spring.",
    "Boil the rice for twelve minutes, then let it stand.",
    "Nobody had expected the bridge to reopen so soon.",
]
LEAST_AGREEMENT = {"BF16": 0.999, "FP8": 0.99}


def embed(model: torch.nn.Module, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
    """Each sentence's mean state."""
    states: torch.Tensor = model(**tokens).last_hidden_state.float()
    mask = tokens["attention_mask"].unsqueeze(-1)
    return (states * mask).sum(1) / mask.sum(1)


def milliseconds(work: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return 1000 * sorted(times)[len(times) // 2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2", help="a name, or a folder"
    )
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batch", type=int, help="how many sentences are timed (4096 on a GPU, else 8)")
    options = parser.parse_args()
    # With few sentences, a GPU only waits for the host.
    batch = options.batch if options.batch is not None else 4096 if options.device.type == "cuda" else len(SENTENCES)
    if batch < 1:
        parser.error(f"--batch is {batch}, but must be at least 1")
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
        original = AutoModel.from_pretrained(options.model, dtype=torch.float32).to(options.device).eval()
    except (OSError, ValueError) as error:
        parser.error(f"can't load {options.model}: {error}")
    tokens, timed_tokens = (
        dict(tokenizer(texts, padding=True, return_tensors="pt").to(options.device))
        for texts in (SENTENCES, list(islice(cycle(SENTENCES), batch)))
    )

    def narrowed() -> Any:
        return copy.deepcopy(original).bfloat16()

    models = {
        "Original, FP32": original,
        "PyTorch, BF16": narrowed(),
        "BF16": sylvite.torch.convert(narrowed(), torch.bfloat16),
        "FP8": sylvite.torch.convert(narrowed(), torch.float8_e4m3fn),
    }
    print(f"{options.model} on {options.device}, timing {batch} sentences\n{'':16}{'least cosine':>14}{'ms':>8}")
    agrees = True
    with torch.no_grad():
        wanted = embed(original, tokens)
        for name, model in models.items():
            cosine = torch.cosine_similarity(embed(model, tokens), wanted).min().item()
            taken = milliseconds(partial(embed, model, timed_tokens), options.device)
            print(f"{name:16}{cosine:14.5f}{taken:8.2f}")
            agrees &= cosine >= LEAST_AGREEMENT.get(name, 0)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
