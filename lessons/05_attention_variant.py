"""Lesson 5: attention with a window and a bias by distance, in one kernel, under torch.compile."""

import halide as hl
import torch

import sylvite.compiler as sc
import sylvite.torch as st

SIZE = 64


@hl.generator(name="local_attention")
class LocalAttention:
    q = hl.InputBuffer(hl.BFloat(16), 4)  # [batch, heads, length, SIZE] in PyTorch.
    k = hl.InputBuffer(hl.BFloat(16), 4)
    v = hl.InputBuffer(hl.BFloat(16), 4)
    slopes = hl.InputBuffer(hl.Float(32), 1)
    window = hl.InputScalar(hl.Int(32))
    o = hl.OutputBuffer(hl.BFloat(16), 4)

    def generate(self) -> None:
        c, j, i, h, b = hl.vars("c j i h b")
        d, key = hl.RDom([(0, SIZE)]).x, hl.RDom([(0, self.k.dim(1).extent())]).x
        score, logit, peak, weight = hl.funcs("score logit peak weight")
        score[j, i, h, b] = hl.sum(hl.f32(self.q[d, i, h, b]) * hl.f32(self.k[d, j, h, b])) / SIZE**0.5

        # A select to minus infinity is a mask. Tiles that lie wholly outside it are skipped.
        is_seen = (j <= i) & (j > i - self.window)
        logit[j, i, h, b] = hl.select(is_seen, score[j, i, h, b] + self.slopes[h] * (j - i), hl.Float(32).min())

        # This is the plain softmax. The compiler derives the running maximum, so the scores are never stored.
        peak[i, h, b] = hl.maximum(logit[key, i, h, b])
        weight[j, i, h, b] = hl.exp(logit[j, i, h, b] - peak[i, h, b])
        rounded = hl.f32(hl.cast(hl.BFloat(16), weight[key, i, h, b]))  # For the tensor cores.
        mixed = hl.sum(rounded * hl.f32(self.v[c, key, h, b])) / hl.sum(weight[key, i, h, b])
        self.o[c, i, h, b] = hl.cast(hl.BFloat(16), mixed)
        self.o.output_buffer().dim(0).set_bounds(0, SIZE)  # Each size that may come takes kernels of its own.


local_attention = st.load_kernel(sc.build(LocalAttention, "kernels", require_tensor_cores=True).saved_kernel)


@torch.compile(fullgraph=True)
def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
    o: torch.Tensor = local_attention(q, k, v, slopes, window=50)
    return o


device = "cuda" if torch.cuda.is_available() else "cpu"
q, k, v = torch.randn(3, 2, 4, 200, SIZE, device=device).bfloat16()
slopes = 2 ** -torch.arange(1.0, 5, device=device)
o = attend(q, k, v, slopes)

distance = torch.arange(200, device=device)[:, None] - torch.arange(200, device=device)
bias = (-slopes.double()[:, None, None] * distance).masked_fill((distance < 0) | (distance >= 50), -torch.inf)
expected = torch.softmax(q.double() @ k.double().mT / SIZE**0.5 + bias, -1) @ v.double()
torch.testing.assert_close(o.double(), expected, rtol=2**-7, atol=1e-2)
print(st.explain(local_attention, q, k, v, slopes, 50))
