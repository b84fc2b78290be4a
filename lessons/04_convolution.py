"""Lesson 4: a convolution, which is a product with three reduced axes and an operand that is gathered."""

import halide as hl
import torch

import sylvite.compiler as sc
import sylvite.torch as st


@hl.generator(name="convolution")
class Convolution:
    images = hl.InputBuffer(hl.BFloat(16), 4)  # [batch, height, width, channels] in PyTorch.
    filters = hl.InputBuffer(hl.BFloat(16), 4)  # [outputs, height, width, channels]
    stride = hl.InputScalar(hl.Int(32))
    padding = hl.InputScalar(hl.Int(32))
    maps = hl.OutputBuffer(hl.BFloat(16), 4)

    def generate(self) -> None:
        c, x, y, b = hl.vars("c x y b")
        images, filters, stride, padding = self.images, self.filters, self.stride, self.padding
        r = hl.RDom([(0, filters.dim(d).extent()) for d in range(3)])
        inside = [hl.Range(), hl.Range(0, images.dim(1).extent()), hl.Range(0, images.dim(2).extent()), hl.Range()]
        padded = hl.BoundaryConditions.constant_exterior(images, hl.cast(hl.BFloat(16), 0), inside)
        pixel = padded[r.x, x * stride + r.y - padding, y * stride + r.z - padding, b]
        total = hl.sum(hl.f32(pixel) * hl.f32(filters[r.x, r.y, r.z, c]))
        self.maps[c, x, y, b] = hl.cast(hl.BFloat(16), hl.max(total, 0))

        # `x` and `y` index no input by themselves, so the generator must say how far they go.
        for d in (1, 2):
            size = (images.dim(d).extent() + 2 * padding - filters.dim(d).extent()) / stride + 1
            self.maps.output_buffer().dim(d).set_extent(size)


library = sc.build(Convolution, "kernels", params={"autoscheduler.variants": 3}, require_tensor_cores=True)
convolution = st.load_kernel(library.saved_kernel)

device = "cuda" if torch.cuda.is_available() else "cpu"
images, filters = (
    torch.randn(2, 29, 30, 32, device=device).bfloat16(),
    torch.randn(64, 3, 3, 32, device=device).bfloat16(),
)
maps = convolution(images, filters, stride=2, padding=1)

expected = torch.conv2d(images.double().permute(0, 3, 1, 2), filters.double().permute(0, 3, 1, 2), stride=2, padding=1)
torch.testing.assert_close(maps.double(), expected.relu().permute(0, 2, 3, 1), rtol=2**-8, atol=1e-3)
print(list(maps.shape), st.explain(convolution, images, filters, 2, 1))
