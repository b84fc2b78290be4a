"""Times converted models of transformers against the same models unconverted. See docs/transformers.md.

Each model and workload has a process, so that they compile at once. Then they take turns on the GPU.
"""

import argparse
import copy
import inspect
import multiprocessing
import random
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch
import transformers
from pytorch_peers import Sides, host_microseconds, parse_with_seed, report

import sylvite.torch as st

# The sizes of Llama 3 8B and of Qwen3-30B-A3B.
MODELS: dict[str, dict[str, Any]] = {
    "llama": {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8},
    "qwen3_moe": {"hidden_size": 2048, "moe_intermediate_size": 768, "num_key_value_heads": 4, "num_experts": 128},
}
DEPTHS_AND_VOCABULARIES = {"llama": (32, 128256), "qwen3_moe": (48, 151936)}
FORMATS: dict[str, dict[str, Any]] = {
    "BF16": {"dtype": torch.bfloat16},
    "FP8": {"dtype": torch.float8_e4m3fn},
    "FP8-blocks": {"dtype": torch.float8_e4m3fn, "granularity": "128x128"},
    "int4": {"dtype": "int4"},
}
CONTEXT, STEPS, ROUNDS, PROMPT, NEW_TOKENS = 1024, 16, 7, 128, 32
LEAST_AGREEMENT = 0.7  # Of logits, by their cosine. A random model makes much of FP8's rounding and of another routing.

Work = Callable[[], torch.Tensor]


def build(name: str, layers: int) -> Any:
    """The vocabulary shrinks with the depth, so that the head keeps its share of the time."""
    depth, vocabulary = DEPTHS_AND_VOCABULARIES[name]
    config = transformers.AutoConfig.for_model(
        name,
        **MODELS[name],
        num_hidden_layers=layers,
        vocab_size=vocabulary * layers // depth // 64 * 64,
        num_attention_heads=32,
        head_dim=128,
        max_position_embeddings=8192,
        eos_token_id=None,
    )
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def twin(model: Any) -> Any:
    """A copy that shares the weights' memory."""
    return copy.deepcopy(model, {id(x): torch.nn.Parameter(x.data, False) for x in model.parameters()})


def tokens(model: Any, batch: int, length: int) -> torch.Tensor:
    return torch.randint(model.config.vocab_size, (batch, length), generator=torch.manual_seed(length)).cuda()


def compiled(model: Any, **settings: Any) -> Callable[..., Any]:
    """With code of its own. PyTorch caches by code, and one side's graph break would catch the others' calls."""

    def logits(ids: torch.Tensor, keywords: dict[str, Any]) -> Any:
        return model(ids, logits_to_keep=1, **keywords).logits

    logits.__code__ = logits.__code__.replace(co_name=f"logits_{id(model)}")
    return torch.compile(logits, **settings)


def decoding(model: Any, batch: int, _seed: int) -> dict[str, Work]:
    """As `generate` compiles it: a static cache, and CUDA graphs."""
    cache = transformers.StaticCache(model.config, max_cache_len=CONTEXT + 256)
    keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    experts = model.config._experts_implementation
    if experts == "batched_mm":  # As in `generate`, it is only for the steps.
        model.set_experts_implementation("grouped_mm")
    model(tokens(model, batch, CONTEXT), logits_to_keep=1, **{keyword: cache})
    if experts == "batched_mm":
        model.set_experts_implementation(experts)
    step = compiled(model, mode="reduce-overhead", dynamic=False)
    return {f"batch {batch}": partial(step, tokens(model, batch, 1), {keyword: cache})}


def prefill(model: Any, count: int, seed: int) -> dict[str, Work]:
    lengths = sorted(random.Random(seed).sample(range(129, 8193), count))
    run, prompts = compiled(model), [tokens(model, 1, length) for length in lengths]
    for prompt in prompts:
        torch._dynamo.maybe_mark_dynamic(prompt, 1)
    return {f"{prompt.shape[1]} tokens": partial(run, prompt, {}) for prompt in prompts}


def generating(model: Any, batch: int, _seed: int) -> dict[str, Work]:
    prompt = tokens(model, batch, PROMPT)
    settings = {
        "max_new_tokens": NEW_TOKENS,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    return {f"batch {batch}": lambda: model.generate(prompt, pad_token_id=0, **settings).logits[0]}


# Each with its argument, and the calls that a round times.
WORKLOADS: dict[str, tuple[Callable[[Any, int, int], dict[str, Work]], int, int]] = {
    "decode-1": (decoding, 1, STEPS),
    "decode-32": (decoding, 32, STEPS),
    "prefill": (prefill, 8, 2),
    "generate": (generating, 1, 1),
}


def sides_of(name: str, workload: str, options: argparse.Namespace) -> dict[str, Sides]:
    """For each case, the converted models and then the peers, each warmed up and checked."""
    original, (prepare, argument, _) = build(name, options.layers[list(MODELS).index(name)]), WORKLOADS[workload]
    models = {format: st.convert(twin(original), **FORMATS[format]) for format in options.formats}
    for peer in options.peers:
        attention, _, experts = peer.partition("+")
        # "batched_mm" copies each token's experts, which only one token's step has room for.
        has_room = not experts or (name != "llama" and workload == "decode-1")
        if has_room and (workload != "generate" or attention != "flex_attention"):  # That would compile.
            models[peer] = twin(original)
            models[peer].set_attn_implementation(attention)
            if experts:
                models[peer].set_experts_implementation(experts)
    cases: dict[str, Sides] = {}
    first_results: dict[str, torch.Tensor] = {}
    for side, model in models.items():
        try:
            works = prepare(model, argument, options.seed)
            results = {case: [work().float().clone() for _ in range(3)][0] for case, work in works.items()}
        except Exception as error:
            if side in options.formats:
                raise
            print(f"{name}, {workload}: {side} failed: {str(error)[:200]!r}", flush=True)
            continue
        for case, result in results.items():
            agreement = torch.cosine_similarity(result, first_results.setdefault(case, result), -1).mean()
            if not agreement > LEAST_AGREEMENT:
                raise RuntimeError(f"{name}, {workload}, {case}: {side}'s logits have a cosine of {agreement}")
            cases.setdefault(case, {})[side] = works[case]
    return cases


def print_kernels(title: str, work: Callable[[], object]) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    print(f"Kernels of {title}, in us. Ours start early, and their times include that wait.")
    for event in sorted(profile.key_averages(), key=lambda event: -event.device_time_total)[:16]:
        print(f"  {event.device_time_total:9.1f} in {event.count:3} of {event.key[:110]}", flush=True)


@torch.no_grad()
def measure(name: str, workload: str, options: argparse.Namespace, ready: Any, turn: Any) -> None:
    warnings.simplefilter("ignore")
    torch._dynamo.config.recompile_limit = 64
    try:
        cases = sides_of(name, workload, options)
    finally:
        torch.cuda.empty_cache()
        print(f"{name}, {workload}: ready", flush=True)
        ready.wait()
    with turn:
        ratios: dict[str, list[float]] = {format: [] for format in options.formats}
        for case, sides in cases.items():
            times = host_microseconds(sides, WORKLOADS[workload][2], ROUNDS, waits=True)
            report(f"{name}, {workload}, {case}", times)
            best_peer = min(taken for side, taken in times.items() if side not in ratios)
            for format, own in ratios.items():
                own.append(best_peer / times[format])
        summary = (
            f"{format} {statistics.geometric_mean(own):.2f} (least {min(own):.2f})" for format, own in ratios.items()
        )
        print(f"== {name}, {workload}:", ", ".join(summary), flush=True)
        for format in options.formats if options.kernels else ():
            print_kernels(f"{name}, {workload}, {case}, {format}", sides[format])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["BF16", "FP8"])
    parser.add_argument(
        "--peers",
        nargs="+",
        default=["sdpa", "flex_attention", "flex_attention+batched_mm"],
        help="ATTENTION or ATTENTION+EXPERTS",
    )
    parser.add_argument("--layers", nargs=2, type=int, default=[12, 8], help="of each model")
    parser.add_argument("--kernels", action="store_true", help="also list where our time goes")
    options = parse_with_seed(parser)
    print(f"{torch.cuda.get_device_name()}, transformers {transformers.__version__}, seed {options.seed}", flush=True)
    jobs, context = list(product(options.models, options.workloads)), multiprocessing.get_context("spawn")
    ready, turn = context.Barrier(len(jobs)), context.Lock()
    processes = [context.Process(target=measure, args=(*job, options, ready, turn)) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        raise SystemExit("a measurement failed")


if __name__ == "__main__":
    main()
