import pytest
import torch

import bench
from bench.attacks.objectives import objective_for, targets_for


class CustomDetector(bench.Detector):
    def detect(self, pixels):
        return []


DETECTOR = CustomDetector()
TRUTH = bench.Targets(torch.ones(2, 4), torch.zeros(2).long())


@pytest.mark.parametrize(
    ("classification", "localisation"),
    [
        (["loss_cls"], ["loss_bbox", "loss_dfl"]),
        (["loss_rpn_cls", "loss_cls"], ["loss_rpn_bbox", "loss_bbox"]),
        (["loss_classifier", "loss_objectness"], ["loss_box_reg", "loss_rpn_box_reg"]),
        (["classification"], ["bbox_regression"]),
        (["loss_ce"], ["loss_bbox", "loss_giou"]),
        (["cls_loss"], ["box_loss", "dfl_loss"]),
        (["loss_cls", "loss_conf"], ["loss_xy", "loss_wh"]),
        (["loss_conf"], ["loss_loc"]),
    ],
)
def test_each_frameworks_terms_fall_into_the_two_tasks(classification, localisation):
    terms = dict.fromkeys(classification, torch.tensor(1)) | dict.fromkeys(localisation, torch.tensor(10))
    assert objective_for("classification", terms, DETECTOR) == len(classification)
    assert objective_for("localisation", terms, DETECTOR) == 10 * len(localisation)
    total, fabrication, vanishing = (
        objective_for(aim, terms, DETECTOR) for aim in ("total", "fabrication", "vanishing")
    )
    assert total == fabrication == -vanishing == len(classification) + 10 * len(localisation)


def test_objective_for_declared_tasks_ignores_the_names():
    detector = CustomDetector()
    detector.get_loss_task = {"loss_iou": "classification", "loss_points": "localization", "loss_joint": None}.get
    terms = {"loss_iou": torch.tensor(1), "loss_points": torch.tensor(10), "loss_joint": torch.tensor(100)}
    assert [objective_for(aim, terms, detector) for aim in ("classification", "localisation", "total")] == [1, 10, 111]


def test_a_lone_loss_serves_both_tasks():
    assert objective_for("localisation", {"loss": torch.tensor(3)}, DETECTOR) == 3


def test_only_vanishing_and_fabrication_forget_the_truth():
    assert [len(targets_for(aim, TRUTH).boxes) for aim in ("total", "vanishing", "fabrication")] == [2, 0, 0]
