"""Lesson 2: an epilogue with two outputs, one of them FP8, under a schedule of your own."""

import halide as hl
import torch

import sylvite.compiler as sc
import sylvite.torch as st


@hl.generator(name="capped_linear")
class CappedLinear:
    x = hl.InputBuffer(hl.BFloat(16), 2)
    weight = hl.InputBuffer(hl.BFloat(16), 2)
    bias = hl.InputBuffer(hl.Float(32), 1)
    cap = hl.InputScalar(hl.Float(32))
    y = hl.OutputBuffer(hl.BFloat(16), 2)
    codes = hl.OutputBuffer(hl.UInt(8), 2)  # Halide has no FP8 type, but PyTorch will see one.

    def generate(self) -> None:
        n, m = hl.vars("n m")
        k = hl.RDom([(0, self.x.dim(0).extent())]).x
        product, capped = hl.funcs("product capped")
        product[n, m] += hl.f32(self.x[k, m]) * hl.f32(self.weight[k, n])

        # All that is pointwise after the sum runs in the same kernel, on sums that are still in registers.
        capped[n, m] = self.cap * hl.tanh((product[n, m] + self.bias[n]) / self.cap)
        self.y[n, m] = hl.cast(hl.BFloat(16), capped[n, m])
        self.codes[n, m] = sc.encode_e4m3(capped[n, m])

        # Each line is a variant, and each call takes the best of its GPU's. Ampere's run on any that has none.
        schedule = sc.Schedule()
        schedule.on(sc.Sm.Hopper).tensor_cores(product).tile(128, 128, 64).ping_pong()
        schedule.on(sc.Sm.Hopper).tensor_cores(product).tile(64, 64, 64).split_k(4)
        schedule.on(sc.Sm.Ampere).tensor_cores(product).tile(128, 128, 32)


capped_linear = st.load_kernel(sc.build(CappedLinear, "kernels").saved_kernel)

device = "cuda" if torch.cuda.is_available() else "cpu"
x, weight = torch.randn(100, 512, device=device).bfloat16(), torch.randn(384, 512, device=device).bfloat16()
bias = torch.randn(384, device=device)
y, codes = capped_linear(x, weight, bias, cap=30.0)

expected = 30 * torch.tanh((x.double() @ weight.double().T + bias) / 30)
torch.testing.assert_close(y.double(), expected, rtol=2**-8, atol=1e-3)
torch.testing.assert_close(codes.double(), expected, rtol=2**-4, atol=2e-3)
print(capped_linear, "gave", y.dtype, "and", codes.dtype)

if device == "cuda":
    # The choice among variants is a cost model's, unless a table of measurements says otherwise.
    print(capped_linear.tune("kernels/lessons.tuning", x, weight, bias, 30.0))
