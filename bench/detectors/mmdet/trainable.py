"""An mmdet model as a `Trainable`."""

import copy
import pprint
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bench.detectors.contract import Targets
from bench.detectors.mmdet.adapter import MMDetDetector
from bench.detectors.mmdet.pipeline import InputPipeline
from bench.detectors.mmdet.preparing import prepare
from bench.detectors.trainable import Batch, Features, Pass, Trainable


class MMDetTrainable(MMDetDetector, Trainable):
    def __init__(self, model: Any, pipeline: InputPipeline, classes: Sequence[str], config: Mapping[str, Any]) -> None:
        super().__init__(model, pipeline, classes)
        self._config = config
        self._own_weights = list(model.state_dict())

    @property
    def backbone(self) -> nn.Module:
        backbone: nn.Module = self.model.backbone
        return backbone

    @property
    def strides(self) -> tuple[int, ...]:
        head = getattr(self.model, "rpn_head", None) or getattr(self.model, "bbox_head", None)
        return tuple(across for across, _ in getattr(getattr(head, "prior_generator", None), "strides", ()))

    def forward(self, batch: Batch) -> Pass:
        inputs, facts = self.pipeline.collate(batch.pixels, batch.sizes)
        features = self._features(inputs)
        return Pass(self._terms(features.pyramid, inputs, facts, batch.targets, learning=True), features)

    def features(self, batch: Batch) -> Features:
        return self._features(self.pipeline.collate(batch.pixels, batch.sizes)[0])

    @torch.no_grad()
    def image_losses(self, batch: Batch) -> Tensor:
        inputs, facts = self.pipeline.collate(batch.pixels, batch.sizes)
        pyramid, losses = self._features(inputs).pyramid, []
        for index in range(len(inputs)):
            one = slice(index, index + 1)
            terms = self._terms([level[one] for level in pyramid], inputs[one], facts[one], batch.targets[one])
            losses.append(torch.stack([*terms.values()]).sum())
        return torch.stack(losses)

    def frozen_copy(self) -> "MMDetTrainable":
        frozen = copy.deepcopy(self).requires_grad_(False)
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            prepare(frozen, fold=True)
        return frozen

    def to_checkpoint(self) -> dict[str, Any]:
        text = "".join(f"{name} = {pprint.pformat(value, sort_dicts=False)}\n" for name, value in self._config.items())
        weights = self.model.state_dict()
        return {
            "meta": {"cfg": text, "dataset_meta": {"classes": tuple(self.classes)}},
            "state_dict": {name: weights[name].detach().cpu().contiguous() for name in self._own_weights},
        }

    def _terms(
        self,
        pyramid: Sequence[Tensor],
        inputs: Tensor,
        facts: Sequence[Mapping[str, Any]],
        targets: Sequence[Targets],
        learning: bool = False,
    ) -> dict[str, Tensor]:
        with self._reusing(pyramid):
            return self._losses(inputs, facts, targets, learning)

    def _features(self, inputs: Tensor) -> Features:
        stages: list[Tensor] = []
        with self.backbone.register_forward_hook(lambda _, __, outputs: stages.append(outputs[-1])):
            pyramid = self.model.extract_feat(inputs)
        return Features(stages[0].float(), tuple(level.float() for level in pyramid))
