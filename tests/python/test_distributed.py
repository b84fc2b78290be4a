"""DTensors, and transformers' tensor-parallel plan: two processes over gloo, on the CPU.

Each of them runs this file as a program, and the test reads what they report.
"""

import copy
import itertools
import os
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from decoders import BF16, E4M3, FORMATS, TOKENS, assert_rows_near, decoder, logits, tolerance_of, widened
from torch import distributed, nn
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import sylvite.torch as st


def whole(*shape, dtype=BF16):
    return torch.randint(-1, 2, shape).to(dtype)


def as_fp8(x):
    """Whole on each rank, since gloo can't send FP8."""
    return (x.redistribute(placements=[Replicate()]) if hasattr(x, "placements") else x).to(E4M3)


def every_sharding_gives_the_same(mesh, _):
    x, weight, scales = whole(5, 256), whole(6, 256), whole(2, 6, dtype=torch.float32).exp2()
    calls = [
        (st.matmul, whole(2, 5, 7), whole(7, 3)),
        (st.matmul, whole(1, 5, 8), whole(2, 8, 4)),
        (st.linear, x, weight),
        (lambda x, weight, bias: st.linear(x, weight, bias, "relu"), x, weight, whole(6)),
        (st.gated_linear, x, weight),
        (lambda x, codes, scales: st.linear_4bit(x, codes, scales), x, *st.quantize_4bit(weight, "mxfp4")[:2]),
        (lambda a, b, scales: st.scaled_mm(a, as_fp8(b), None, scales), x, weight.T, scales),
        (st.grouped_mm, whole(2, 3, 8), whole(2, 8, 4)),
        (st.softmax, x),
        (st.rms_norm, x, weight[0]),
    ]
    for function, *inputs in calls:
        for placements in itertools.product(*([Replicate(), *map(Shard, range(each.dim()))] for each in inputs)):
            sharded = [
                distribute_tensor(each, mesh, [placement], src_data_rank=None)
                for each, placement in zip(inputs, placements, strict=True)
            ]
            assert torch.equal(function(*sharded).full_tensor(), function(*inputs)), (function, placements)


def a_pair_of_layers_needs_no_communication(mesh, _):
    inputs = [each.requires_grad_() for each in (whole(5, 8), whole(6, 8), whole(6), whole(8, 6))]
    placements = Replicate(), Shard(0), Shard(0), Shard(1)
    sharded = [distribute_tensor(each, mesh, [placement]) for each, placement in zip(inputs, placements, strict=True)]

    def layers(x, up, bias, down):
        return st.linear(st.linear(x, up, bias, "relu"), down)

    with CommDebugMode() as traffic:
        out = layers(*sharded)
    assert out.placements == (Partial(),) and traffic.get_total_counts() == 0
    got = torch.autograd.grad(out.full_tensor().sum(), sharded)
    assert all(
        map(torch.equal, (each.full_tensor() for each in got), torch.autograd.grad(layers(*inputs).sum(), inputs))
    )
    with torch.no_grad():
        assert torch.equal(
            torch.compile(layers, fullgraph=True, backend="aot_eager")(*sharded).full_tensor(), out.full_tensor()
        )


def pytorchs_plan_then_convert(mesh, _):
    for format in ("bf16", "fp8 by row", "int4"):
        original, x = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64)), torch.randn(5, 64)
        model = parallelize_module(copy.deepcopy(original), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
        results = []
        for each in (model, original):
            out = st.convert(each, **FORMATS[format])(x.requires_grad_())
            results.append((out, *torch.autograd.grad(out.square().sum(), x)))
        for got, wanted in zip(*results, strict=True):
            assert_rows_near(got, wanted, tolerance_of(format))


def load_sharded(folder, **settings):
    config = transformers.distributed.DistributedConfig(tp_size=2, **settings)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, distributed_config=config)


def saved(model, folder):
    model.save_pretrained(folder)
    distributed.barrier()
    return folder


def assert_sharded_like(model, single, format):
    assert_rows_near(logits(model), logits(single), tolerance_of(format))
    layer = model.model.layers[0].self_attn.o_proj
    values, all_values = layer.operands()[0], single.model.layers[0].self_attn.o_proj.operands()[0]
    assert values.to_local().numel() * 2 == all_values.numel() and torch.equal(values.full_tensor(), all_values)


def transformers_plan_then_convert(_, folder):
    original = decoder("qwen2")
    for format, keywords in FORMATS.items():
        model, single = (
            st.convert(load_sharded(saved(original, folder / "plain")), **keywords),
            st.convert(decoder("qwen2"), **keywords),
        )
        assert_sharded_like(model, single, format)
        for each in (model, single):
            each(TOKENS, labels=TOKENS).loss.backward()
        assert_rows_near(model.model.norm.weight.grad, single.model.norm.weight.grad, 0.15)
        assert_rows_near(*(each.model.layers[0].input_layernorm.weight.grad for each in (model, single)), 0.15)
        saved(model, folder / format)
        config = transformers.AutoConfig.from_pretrained(folder / format)
        vars(config).pop("distributed_config", None)
        loaded = transformers.AutoModelForCausalLM.from_pretrained(folder / format, config=config)
        torch.testing.assert_close(widened(loaded, original).state_dict(), widened(single, original).state_dict())


def a_quantized_checkpoint_with_the_plan(_, folder):
    for name, format in itertools.product(("qwen2", "qwen3_moe"), ("fp8 by row", "int4 with zeros")):
        single = st.convert(decoder(name, moe_intermediate_size=128), **FORMATS[format])
        assert_sharded_like(load_sharded(saved(single, folder / name / format)), single, format)


def experts_by_rank(_, folder):
    for format in ("bf16", "fp8 by row", "mxfp4"):
        single = st.convert(decoder("qwen3_moe"), **FORMATS[format])
        converted = st.convert(
            load_sharded(saved(decoder("qwen3_moe"), folder / "plain"), enable_expert_parallel=True), **FORMATS[format]
        )
        for model in (converted, load_sharded(saved(single, folder / format), enable_expert_parallel=True)):
            assert_rows_near(logits(model), logits(single), tolerance_of(format))
            assert all(
                each.to_local().shape[0] == 1 for each in model.model.layers[0].mlp.experts.state_dict().values()
            )


def experts_by_halves(_, folder):
    """Each rank has a part of each expert."""
    plan = {"experts.gate_up_proj": "packed_colwise", "experts.down_proj": "rowwise", "experts": "moe_tp_experts"}
    plan = {f"model.layers.*.mlp.{name}": style for name, style in plan.items()}
    for format in ("bf16", "fp8 by 128x128", "int4 with zeros"):
        original = decoder("mixtral")
        model = st.convert(load_sharded(saved(original, folder / "plain"), tp_plan=plan), **FORMATS[format])
        single = st.convert(original, **FORMATS[format])
        for each in (model, load_sharded(saved(single, folder / format), tp_plan=plan)):
            assert_rows_near(logits(each), logits(single), tolerance_of(format))


def convert_then_transformers_plan(mesh, _):
    from transformers.distributed.tensor_parallel import ALL_PARALLEL_STYLES

    single = st.convert(decoder("llama"), E4M3)
    model = copy.deepcopy(single)
    for name, layer in model.model.layers.named_modules():
        if name.endswith("_proj"):
            ALL_PARALLEL_STYLES["rowwise" if name.endswith(("o_proj", "down_proj")) else "colwise"].install_forward(
                layer, mesh
            )
    assert_sharded_like(model, single, "fp8")


def a_block_of_scales_is_not_cut(_, folder):
    model = load_sharded(saved(decoder("llama", intermediate_size=384), folder))
    with pytest.raises(ValueError, match="gate_proj can't be quantized.*384 rows are sharded 2 ways.*multiple of 128"):
        st.convert(model, E4M3, granularity="128x128")


CHECKS = [
    every_sharding_gives_the_same,
    a_pair_of_layers_needs_no_communication,
    pytorchs_plan_then_convert,
    transformers_plan_then_convert,
    a_quantized_checkpoint_with_the_plan,
    experts_by_rank,
    experts_by_halves,
    convert_then_transformers_plan,
    a_block_of_scales_is_not_cut,
]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    common = os.environ | {
        "WORLD_SIZE": "2",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, folder], env=common | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
        )
        for rank in range(2)
    ]
    try:
        for rank in ranks:
            rank.wait(300)
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.mark.parametrize("check", CHECKS)
def test_on_two_ranks(reports, check):
    for rank in range(2):
        report = (reports / f"{check.__name__}.{rank}").read_text()
        assert report == "passed", report


def main(folder):
    rank = int(os.environ["RANK"])
    warnings.simplefilter("ignore")
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for check in CHECKS:
        torch.manual_seed(0)
        try:
            check(mesh, folder / check.__name__)
            report = "passed"
        except Exception:
            report = traceback.format_exc()
        (folder / f"{check.__name__}.{rank}").write_text(report)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
