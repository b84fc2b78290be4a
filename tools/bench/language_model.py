"""Times the language model of examples/08 beside transformers under torch.compile. See docs/language_model.md.

Each peer has a process, so that they compile at once. Then they take turns on the GPU, and the program follows.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import tempfile
import time
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import product
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import transformers
from pytorch_peers import host_microseconds, parse_with_seed
from whole_models import CONTEXT, compiled, decoding, tokens

LLAMA = {"model_type": "llama", "vocab_size": 128256, "num_attention_heads": 32, "num_key_value_heads": 8}
MODELS: dict[str, dict[str, Any]] = {
    "Llama 3 8B": LLAMA | {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336, "head_dim": 128},
    "Llama 3.2 1B": LLAMA
    | {"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192, "head_dim": 64}
    | {"tie_word_embeddings": True},
    "Qwen3-30B-A3B": {"model_type": "qwen3_moe", "vocab_size": 151936, "num_attention_heads": 32}
    | {"num_key_value_heads": 4, "num_hidden_layers": 48, "hidden_size": 2048, "intermediate_size": 6144}
    | {"head_dim": 128, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    | {"norm_topk_prob": True},
}
FORMATS = {"Llama 3 8B": ["bf16", "fp8", "int4"], "Llama 3.2 1B": ["bf16"], "Qwen3-30B-A3B": ["fp8"]}
WORKLOADS = ["batch 1", "batch 32", "prefill"]
STEPS, PROMPTS, SHORT_PROMPT, DISTINCT_LAYERS = 64, 5, 20, 2


def config_of(name: str) -> dict[str, Any]:
    return MODELS[name] | {"max_position_embeddings": 8192, "eos_token_id": None}


def bytes_of_step(name: str, format: str) -> float:
    """What one sequence's step must read: the weights that it uses, without their scales, and its cache."""
    c = MODELS[name]
    width, keys = c["hidden_size"], c["num_key_value_heads"] * c["head_dim"]
    inner = c["num_experts_per_tok"] * c["moe_intermediate_size"] if "num_experts" in c else c["intermediate_size"]
    weights = width * (2 * c["num_attention_heads"] * c["head_dim"] + 2 * keys + 3 * inner)
    in_bf16 = width * c.get("num_experts", 0) + 2 * keys * CONTEXT
    head = c["vocab_size"] * width * (2 if format == "bf16" or "tie_word_embeddings" in c else 1)
    return float(c["num_hidden_layers"] * (weights * {"bf16": 2, "fp8": 1, "int4": 0.5}[format] + 2 * in_bf16) + head)


def copy_bandwidth() -> float:
    """The bytes read and written in a microsecond."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / host_microseconds({"copy": lambda: target.copy_(source)}, 20, 5, waits=True)["copy"]


def build_peer(name: str, attention: str) -> Any:
    """Its layers take turns with a few sets of weights, far larger than L2, so that all the peers fit on one card."""
    config = transformers.AutoConfig.for_model(**config_of(name))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation=attention
        )
    shared: dict[str, torch.Tensor] = {}
    state = {}
    for key, value in model.state_dict().items():
        alike = ".".join(str(int(word) % DISTINCT_LAYERS) if word.isdigit() else word for word in key.split("."))
        if alike not in shared:
            shared[alike] = torch.empty_like(value, device="cuda").normal_(value.dim() == 1, 0.02)
        state[key] = shared[alike].detach()
    model.load_state_dict(state, assign=True)
    model.model.rotary_emb = type(model.model.rotary_emb)(config).cuda()
    return model.eval()


@torch.no_grad()
def time_peer(name: str, workload: str, attention: str, length: int, parent: Connection) -> None:
    """Says when it has compiled, waits for its turn, and then sends its time."""
    warnings.simplefilter("ignore")
    model = build_peer(name, attention)
    if workload == "prefill":
        works: Any = {workload: partial(compiled(model, dynamic=False), tokens(model, 1, length), {})}
    else:
        works = decoding(model, int(workload.split()[1]), 0)
    for _ in range(3):
        works[workload]()
    torch.cuda.empty_cache()
    parent.send("ready")
    parent.recv()
    parent.send(host_microseconds(works, 2 if workload == "prefill" else 12, 5, waits=True)[workload])


def time_peers(options: argparse.Namespace, length: int) -> dict[tuple[str, str], float]:
    """The quickest for each model and workload, of those that compile in time."""
    context, start = multiprocessing.get_context("spawn"), time.monotonic()
    peers = {}
    for job in product(options.models, WORKLOADS, options.peers):
        own, theirs = context.Pipe()
        peers[job] = own, context.Process(target=time_peer, args=(*job, length, theirs))
        peers[job][1].start()
        theirs.close()
    for job, (pipe, process) in list(peers.items()):
        with suppress(EOFError):
            if pipe.poll(max(start + options.compile_limit - time.monotonic(), 0)) and pipe.recv():
                continue
        print(f"{', '.join(job)}: transformers failed, or did not compile in time", flush=True)
        process.kill()
        del peers[job]
    print(f"Compiling took {time.monotonic() - start:.0f} s")
    times: dict[tuple[str, str], float] = {}
    for (name, workload, attention), (pipe, process) in peers.items():
        pipe.send("go")
        taken = pipe.recv()
        process.kill()
        print(f"{name}, {workload}: transformers with {attention} takes {taken:.0f} us", flush=True)
        times[name, workload] = min(taken, times.get((name, workload), taken))
    return times


def run(
    program: Path, name: str, format: str, sizes: list[int], *options: object, **environment: str
) -> list[list[str]]:
    """The words of each line that it prints about times."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config_of(name)))
        prompts = "\n".join(str(random.choices(range(MODELS[name]["vocab_size"]), k=size)) for size in sizes)
        command = [program, folder, "--random-weights", "--times", "--device=gpu", *options]
        command += [] if format == "bf16" else ["--quantize", format]
        done = subprocess.run(
            list(map(str, command)), input=prompts, capture_output=True, text=True, env=os.environ | environment
        )
    if done.returncode != 0:
        raise SystemExit(f"{name} in {format}: {done.stderr[-2000:]}")
    return [line.split() for line in done.stderr.splitlines()]


def time_program(program: Path, name: str, format: str, length: int) -> dict[str, float]:
    """The median of the steps of each kind, and the program's first step."""
    decodings = [run(program, name, format, [CONTEXT] * batch, f"--max-tokens={STEPS}") for batch in (1, 32)]
    steps = run(
        program, name, format, [SHORT_PROMPT, *[length] * PROMPTS], "--batch=1", "--chunk=8192", "--max-tokens=1"
    )
    return {
        "first token": float(steps[0][1]),
        "batch 1": statistics.median(float(taken) for _, taken in decodings[0][1:]),
        "batch 32": statistics.median(float(taken) for rows, taken in decodings[1] if rows == "32"),
        "prefill": statistics.median(float(taken) for rows, taken in steps if int(rows) == length),
    }


def kernel_times(options: argparse.Namespace, name: str, format: str) -> dict[str, float]:
    """Kernels overlap, so each is given the time from the end of the one before to its own, in the last steps."""
    lines = run(options.program, name, format, [CONTEXT], "--max-tokens=12", CUDA_INJECTION64_PATH=str(options.trace))
    kernels = sorted((int(line[2]), line[3]) for line in lines if line[0] == "kernel")
    starts = [i for i, (_, kernel) in enumerate(kernels) if kernel.startswith("embed")][-9:]
    times: dict[str, float] = defaultdict(float)
    previous = ""
    for i in range(starts[0], starts[-1]):
        end, kernel = kernels[i]
        part = part_of(kernel, previous)
        times[part] += (end - kernels[i - 1][0]) / 1e3 / (len(starts) - 1)
        previous = part
    del times["between steps"]  # Tracing lengthens it several times.
    return times


def part_of(kernel: str, previous: str) -> str:
    if kernel.startswith("residual"):
        return "attention's output" if previous.startswith("attention") else "down"
    if kernel.startswith(("logits", "sylvite_route")):
        return "routing" if previous in ("attention's output", "routing") else "head"
    words = {"embed": "between steps", "sample": "sampling", "qkv": "QKV", "attention": "attention"}
    words |= {"_result_": "down", "_stream_": "down", "gated": "gate and up", "experts": "gate and up"}
    return next(part for word, part in words.items() if word in kernel)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="build/bin/08_language_model")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--peers", nargs="*", default=["sdpa", "flex_attention"], help="transformers' attentions")
    parser.add_argument("--compile-limit", type=float, default=600, metavar="SECONDS", help="for the peers")
    parser.add_argument("--trace", type=Path, help="build/lib/libsylvite_kernel_trace.so, to list where the time goes")
    options = parse_with_seed(parser)
    random.seed(options.seed)
    length = random.randrange(CONTEXT + 1, 4097)
    print(f"{torch.cuda.get_device_name()}, transformers {transformers.__version__}, seed {options.seed}", flush=True)
    peers = time_peers(options, length)
    bandwidth = copy_bandwidth()
    print(f"A copy moves {bandwidth / 1e6:.2f} TB/s. Prefill has {length} tokens.")
    for name in options.models:
        for format in FORMATS[name]:
            ours = time_program(options.program, name, format, length)
            share, first = bytes_of_step(name, format) / ours["batch 1"] / bandwidth, ours["first token"] / 1e3
            print(f"== {name}, {format}: {share:.1%} of a copy; the first token takes {first:.0f} ms")
            for workload, count in zip(WORKLOADS, (1, 32, length), strict=True):
                rate = count / ours[workload] * 1e6
                peer = f"{count / peers[name, workload] * 1e6:.0f}" if (name, workload) in peers else "not timed"
                print(f"   {workload}: {ours[workload]:.0f} us, {rate:.0f} tokens/s; transformers {peer}", flush=True)
            if options.trace:
                parts = {part: round(taken) for part, taken in kernel_times(options, name, format).items()}
                print(f"   {sum(parts.values())} us in parts:", json.dumps({f"{name}, {format}": parts}), flush=True)


if __name__ == "__main__":
    main()
