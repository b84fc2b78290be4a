"""Lesson 3: a weight in a format of your own. Here it has 4 bits, with a scale for each 64."""

import halide as hl
import torch

import sylvite.compiler as sc
import sylvite.torch as st

GROUP = 64


@hl.generator(name="nibble_linear")
class NibbleLinear:
    x = hl.InputBuffer(hl.BFloat(16), 2)
    nibbles = hl.InputBuffer(hl.UInt(8), 2)
    scales = hl.InputBuffer(hl.BFloat(16), 2)
    y = hl.OutputBuffer(hl.BFloat(16), 2)

    def generate(self) -> None:
        k, n, m = hl.vars("k n m")
        # An operand may be any pointwise formula. With few rows it is decoded in registers, so only 4 bits are read.
        code = self.nibbles[k / 2, n] >> hl.u8(k % 2 * 4) & 15
        weight = hl.Func("weight")
        # The cast says that 16 bits are enough. An FP32 operand would take three products.
        weight[k, n] = hl.cast(hl.BFloat(16), (hl.f32(code) - 8) * hl.f32(self.scales[k / GROUP, n]))

        r = hl.RDom([(0, self.x.dim(0).extent())]).x
        self.y[n, m] = hl.cast(hl.BFloat(16), hl.sum(hl.f32(self.x[r, m]) * hl.f32(weight[r, n])))


# Fewer variants build sooner, and fit fewer shapes well.
library = sc.build(NibbleLinear, "kernels", params={"autoscheduler.variants": 3}, require_tensor_cores=True)
nibble_linear = st.load_kernel(library.saved_kernel)

device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.randn(4, 1024, device=device).bfloat16()
codes = torch.randint(16, (768, 1024), dtype=torch.uint8, device=device)
scales = (torch.rand(768, 1024 // GROUP, device=device) / 8).bfloat16()
nibbles = codes[:, 0::2] | codes[:, 1::2] << 4
y = nibble_linear(x, nibbles, scales)

weight = ((codes.double() - 8) * scales.double().repeat_interleave(GROUP, 1)).bfloat16()
torch.testing.assert_close(y.double(), x.double() @ weight.double().T, rtol=2**-8, atol=1e-3)
print(st.explain(nibble_linear, x, nibbles, scales))
