"""Lesson 1: a product, from its formula to a PyTorch operator."""

import halide as hl
import torch

import sylvite.compiler as sc
import sylvite.torch as st


@hl.generator(name="product")
class Product:
    # Halide lists a tensor's dimensions innermost first, so PyTorch's x[m, k] is x[k, m] here.
    x = hl.InputBuffer(hl.BFloat(16), 2)
    weight = hl.InputBuffer(hl.BFloat(16), 2)
    y = hl.OutputBuffer(hl.BFloat(16), 2)

    def generate(self) -> None:
        n, m = hl.vars("n m")
        k = hl.RDom([(0, self.x.dim(0).extent())]).x
        # A sum of products in FP32 is what tensor cores compute. No size is fixed.
        self.y[n, m] = hl.cast(hl.BFloat(16), hl.sum(hl.f32(self.x[k, m]) * hl.f32(self.weight[k, n])))


# The generator has no schedule, so the autoscheduler picks tiles for this machine's GPU. Later runs find them cached.
library = sc.build(Product, "kernels", require_tensor_cores=True)
product = st.load_kernel(library.saved_kernel)

# Each kernel has a CPU variant too, so the lessons run anywhere.
device = "cuda" if torch.cuda.is_available() else "cpu"
x, weight = torch.randn(100, 512, device=device).bfloat16(), torch.randn(384, 512, device=device).bfloat16()
y = product(x, weight)  # Its shape follows from the inputs that `m` and `n` index.

torch.testing.assert_close(y.double(), x.double() @ weight.double().T, rtol=2**-8, atol=1e-3)
print(st.explain(product, x, weight))
