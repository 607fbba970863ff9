"""PGD-AT (Madry et al., arXiv 1706.06083): L = alpha * L_det(x) + (1 - alpha) * L_det(x').

x' is several steps up L_det from a random start. With Madry's alpha of 0, a standard teacher forgets what it knew.
"""

from torch import Tensor

from bench.training import Batch, Count, GreyLevels, Method, Share, Trainable, pgd_attack


class PGDAT(Method):
    alpha: Share
    radius: GreyLevels
    radius_growth: Share
    attack_steps: Count

    def losses(self, student: Trainable, teacher: Trainable, x: Batch) -> dict[str, Tensor]:
        radius = self.radius * self.ramp(self.radius_growth)
        # Together the steps can cross the ball. A lone step that long would undo the random start.
        step = 2.5 * radius / max(self.attack_steps, 2)
        x_adv = pgd_attack(student, x, radius, [step] * self.attack_steps)
        return {"det": self.alpha * student(x).loss, "det_adv": (1 - self.alpha) * student(x_adv).loss}
