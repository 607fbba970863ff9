"""UDFA on the whole backbone. The stem and first stage, which teachers keep frozen, meet the attack first."""

from bench.methods.udfa import UDFA
from bench.training import Trainable


class UDFAThawed(UDFA):
    rate_share = 0.5  # the rate that it was chosen and measured at

    def prepare(self, student: Trainable) -> None:
        student.backbone.requires_grad_(True)
