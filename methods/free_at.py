"""Free-AT (Shafahi et al., arXiv 1904.12843), with the attack that Li, Chen and Hu give detectors (arXiv 2305.17438).

Each batch is replayed. A replay minimises L_det(x + delta), and the same backward pass moves delta:
delta = clip(delta + radius * sign(grad), -radius, radius). The next batch starts from this one's delta.
"""

from torch import Tensor
from torch.nn.functional import pad

from bench.training import Batch, Count, GreyLevels, Method, Trainable, signed_step


class FreeAT(Method):
    rate_share = 0.05  # at the usual rate, replays of one small batch wipe out what the teacher knew

    radius: GreyLevels
    replays: Count

    def steps_per_batch(self) -> int:
        return self.replays

    def losses(self, student: Trainable, teacher: Trainable, x: Batch) -> dict[str, Tensor]:
        pixels, (height, width) = x.pixels.clone(), x.pixels.shape[2:]
        for image, delta in zip(pixels, self.carried, strict=False):  # nothing is carried into the first step
            image += pad(delta, (0, width - delta.shape[2], 0, height - delta.shape[1]))  # a negative pad crops
        pixels.clamp_(0, 255).requires_grad_()

        def move_delta(gradient: Tensor) -> None:
            deltas = signed_step(gradient, pixels, x.pixels, eps=self.radius, step_size=self.radius) - x.pixels
            self.carried = [delta[:, :h, :w] for delta, (h, w) in zip(deltas, x.sizes, strict=True)]

        self.on_gradient(pixels, move_delta)
        return {"det_adv": student(x._replace(pixels=pixels)).loss}
