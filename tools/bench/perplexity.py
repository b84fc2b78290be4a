"""A pretrained language model's perplexity on a text, unconverted and in each format. See docs/transformers.md."""

import argparse
import copy
import math
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from whole_models import FORMATS

import sylvite.torch as st

WINDOW = 1024
MORE_FORMATS: dict[str, dict[str, Any]] = {
    "int4-32-zeros": {"dtype": "int4", "group_size": 32, "zero_points": True},
    "MXFP4": {"dtype": "mxfp4"},
}


@torch.no_grad()
def perplexity(model: Any, windows: torch.Tensor) -> float:
    return math.exp(sum(model(window, labels=window).loss.item() for window in windows[:, None]) / len(windows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name, or a folder")
    parser.add_argument("--windows", type=int, default=16, help=f"how many runs of {WINDOW} tokens are read")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    try:
        text = options.text.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"{options.text} can't be read as UTF-8: {error}")
    tokens = transformers.AutoTokenizer.from_pretrained(options.model)(
        text, return_tensors="pt", verbose=False
    ).input_ids[0]
    if not 0 < options.windows * WINDOW <= len(tokens):
        parser.error(
            f"--windows is {options.windows}, but must be from 1 to the {len(tokens) // WINDOW} that the text has"
        )
    windows = tokens[: options.windows * WINDOW].view(-1, WINDOW).to(options.device)

    original = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16).to(options.device)
    reference = perplexity(original, windows)
    print(f"Unconverted: {reference:.3f}", flush=True)
    warnings.filterwarnings("ignore", "convert took")
    for name, keywords in (FORMATS | MORE_FORMATS).items():
        model = st.convert(copy.deepcopy(original), **keywords)
        model.set_attn_implementation("sylvite")  # On a GPU, convert alone does this.
        own = perplexity(model, windows)
        print(f"{name}: {own:.3f}, {own / reference - 1:+.2%}", flush=True)


if __name__ == "__main__":
    main()
