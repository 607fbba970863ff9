"""A control for the AdvProp methods: standard training with their BatchNorm mode, and no attack."""

from bench.methods.std import Standard
from bench.training import Trainable, add_auxiliary_norms


class BatchStatistics(Standard):
    def prepare(self, student: Trainable) -> None:
        add_auxiliary_norms(student)  # nothing switches to the twins
