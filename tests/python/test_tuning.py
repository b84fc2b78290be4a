"""explain, and tuning tables."""

import re

import pytest
import torch
from conftest import needs_hopper

import sylvite.torch as st


def test_explain_tells_of_each_launch(whole, device):
    x = whole(3, 8)
    told = st.explain(lambda: st.softmax(st.linear(x, x)))
    variant = "cpu" if device == "cpu" else "sm_"
    assert re.findall(rf"^sylvite_(linear|softmax)\w+: {variant}", told, re.MULTILINE) == ["linear", "softmax"]
    with pytest.raises(ValueError, match="b must have 8 rows"):
        st.explain(st.matmul, x, b=x)
    assert st.explain(torch.relu, x) == ""
    with pytest.raises(TypeError, match="must be callable"):
        st.explain(x)


def test_a_bad_table_is_refused(tmp_path):
    path = tmp_path / "caf\u00e9.tuning"
    with pytest.raises(ValueError, match="tuning"):
        st.load_tuning(path)
    path.write_bytes(b"sylvite-tuning 1\nsm_90x132 \xff\nend\n")
    with pytest.raises(ValueError, match="tuning:2: .* not ASCII"):
        st.load_tuning(path)
    with pytest.raises(ValueError, match="end"):
        st.set_tuning("sylvite-tuning 1\n")
    with pytest.raises(TypeError, match="use load_tuning"):
        st.set_tuning(path)
    st.set_tuning("sylvite-tuning 1\nend\n")
    st.load_tuning(None)


@needs_hopper
def test_a_table_is_followed(tmp_path):
    a, b = (torch.ones(rows, 520, dtype=torch.bfloat16, device="cuda") for rows in (1000, 1048))
    variant, count = "sm_90a.64x64x64_s12_n32by16/w64", torch.cuda.get_device_properties().multi_processor_count
    path = tmp_path / "my.tuning"
    path.write_text(f"sylvite-tuning 1\nsm_90x{count} sylvite_matmul_bf16_bf16.out 1000x1048x520 {variant} 1 2\nend\n")
    default = st.explain(st.matmul, a, b.T)
    st.load_tuning(path)
    try:
        tuned = st.explain(st.matmul, a, b.T)
        assert (st.matmul(a, b.T) == 520).all()
    finally:
        st.load_tuning(None)
    assert tuned != default and variant in tuned.partition("\n")[0]
    assert st.explain(st.matmul, a, b.T) == default
