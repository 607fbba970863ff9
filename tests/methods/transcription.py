"""Each method's objective written out slowly on stock mmdet: a pass for each term, and loops for the masks."""

import copy
import math
from contextlib import contextmanager

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

MEAN = torch.tensor([123.675, 116.28, 103.53])[:, None, None]
STD = torch.tensor([58.395, 57.12, 57.375])[:, None, None]
STRIDES = (8, 16, 32, 64, 128)


def masks(boxes_of_images, shapes, scale, strides=STRIDES):
    made = [torch.zeros(len(boxes_of_images), *shape) for shape in shapes]
    for image, boxes in enumerate(boxes_of_images):
        for x1, y1, x2, y2 in boxes.tolist():
            s = math.sqrt((x2 - x1 + 1) * (y2 - y1 + 1))
            level = min(max(math.floor(math.log2(s / scale + 1e-6)), 0), 4)
            height, width = shapes[level]
            c1, r1, c2, r2 = (int(value / strides[level]) for value in (x1, y1, x2, y2))
            c1, r1, c2, r2 = min(c1, width - 1), min(r1, height - 1), min(c2, width), min(r2, height)
            if r2 <= r1 or c2 <= c1:
                made[level][image, r1, c1] = 1
            else:
                made[level][image, r1:r2, c1:c2] = 1
    return made


def distance(A, B, M, gamma_fg, gamma_bg):
    total = 0
    for a, b, m in zip(A, B, M, strict=True):
        C, m = a.shape[1], m[:, None]
        fg = (m * (a - b) ** 2).sum() / (8 * max(1, C * m.sum()))
        bg = ((1 - m) * (a - b) ** 2).sum() / (8 * max(1, C * (1 - m).sum()))
        total = total + gamma_fg * fg + gamma_bg * bg
    return total / 5


class Transcription:
    """Images are a list of 3 x h x w tensors, so padding cannot be attacked."""

    def __init__(self, student, teacher, images, targets, settings):
        self.S, self.T, self.x, self.targets, self.settings = student.train(), teacher.eval(), images, targets, settings
        self.twins = {}
        # bench's layout, so that both sides round alike: one ReLU that falls the other way moves many gradients.
        self.S.to(memory_format=torch.channels_last)

    def inputs(self, images):
        height, width = (math.ceil(max(image.shape[axis] for image in images) / 32) * 32 for axis in (1, 2))
        pads = [(0, width - image.shape[2], 0, height - image.shape[1]) for image in images]
        batch = torch.stack([torch.nn.functional.pad((i - MEAN) / STD, p) for i, p in zip(images, pads, strict=True)])
        return batch.contiguous(memory_format=torch.channels_last)

    def head_terms(self, features, chosen):
        samples = []
        for index in chosen:
            shape = tuple(self.x[index].shape[1:])
            facts = {"img_shape": shape, "pad_shape": tuple(math.ceil(side / 32) * 32 for side in shape)}
            truth = InstanceData(bboxes=self.targets[index].boxes, labels=self.targets[index].labels)
            samples.append(DetDataSample(metainfo=facts, gt_instances=truth))
        terms = self.S.bbox_head.loss([level[chosen] for level in features], samples)
        return {name: sum(levels) for name, levels in terms.items()}

    def L(self, features, names=("loss_cls", "loss_bbox", "loss_dfl")):
        terms = self.head_terms(features, list(range(len(self.x))))
        return sum(terms[name] for name in names)

    def fpn(self, model, images):
        return model.extract_feat(self.inputs(images))

    def steps(self, *losses):
        x = [image.clone().requires_grad_() for image in self.x]
        features = self.fpn(self.S, x)
        for names in losses:
            gradients = torch.autograd.grad(self.L(features, names), x, retain_graph=True)
            step = self.settings["attack_step"]
            yield [(image + step * g.sign()).clamp(0, 255) for image, g in zip(self.x, gradients, strict=True)]

    def attack(self):
        return next(self.steps(("loss_cls", "loss_bbox", "loss_dfl")))

    def task_oriented_attack(self):
        candidates = list(self.steps(("loss_cls",), ("loss_bbox", "loss_dfl")))
        with torch.no_grad():
            features = [self.fpn(self.S, candidate) for candidate in candidates]
            harm = [[sum(self.head_terms(f, [i]).values()) for f in features] for i in range(len(self.x))]
        self.choices = [0 if by_class > by_box else 1 for by_class, by_box in harm]
        return [candidates[choice][index] for index, choice in enumerate(self.choices)]

    def gradients(self, images):
        x = [image.detach().clone().requires_grad_() for image in images]
        return torch.autograd.grad(self.L(self.fpn(self.S, x)), x)

    def pgd(self, start, checked):
        radius, steps = self.settings["radius"], self.settings["attack_steps"]
        x_adv = start
        for _ in range(steps):
            moved = [a + 2.5 * radius / steps * g.sign() for a, g in zip(x_adv, self.gradients(x_adv), strict=True)]
            x_adv = checked(
                [(x + (a - x).clamp(-radius, radius)).clamp(0, 255) for x, a in zip(self.x, moved, strict=True)]
            )
        return x_adv

    def replay(self, deltas, checked):
        """Free-AT's step, with a pass for the pixels and a pass for the weights. Gives the loss and the next deltas."""
        radius, x_adv = self.settings["radius"], []
        for x, delta in zip(self.x, deltas, strict=True):
            height, width = min(x.shape[1], delta.shape[1]), min(x.shape[2], delta.shape[2])
            x_adv.append(x.clone())
            x_adv[-1][:, :height, :width] += delta[:, :height, :width]
        x_adv = checked([image.clamp(0, 255) for image in x_adv])
        deltas = []
        for x, a, g in zip(self.x, x_adv, self.gradients(x_adv), strict=True):
            deltas.append((x + (a - x + radius * g.sign()).clamp(-radius, radius)).clamp(0, 255) - x)
        return self.L(self.fpn(self.S, x_adv)), deltas

    def add_twins(self):
        for name, module in self.S.named_modules():
            if isinstance(module, torch.nn.BatchNorm2d) and name.startswith(tuple(f"backbone.layer{n}" for n in "234")):
                self.twins[name] = copy.deepcopy(module.train())

    @contextmanager
    def auxiliary(self):
        main = {name: self.S.get_submodule(name) for name in self.twins}
        for name, twin in self.twins.items():
            self.S.set_submodule(name, twin)
        yield
        for name, norm in main.items():
            self.S.set_submodule(name, norm)

    def loss(self, method, checked):
        """`checked` is shown the attacked images, and gives those to go on with. None asks for a random start."""
        settings = self.settings
        if method == "std":
            return self.L(self.fpn(self.S, self.x))
        if method == "pgd-at":
            alpha, x_adv = self.settings["alpha"], self.pgd(checked(None), checked)
            return alpha * self.L(self.fpn(self.S, self.x)) + (1 - alpha) * self.L(self.fpn(self.S, x_adv))
        if method == "udfa-thawed":
            for layer in (self.S.backbone.conv1, self.S.backbone.bn1, self.S.backbone.layer1):
                layer.requires_grad_(True)
        if "advprop" in method:
            self.add_twins()
        with self.auxiliary():
            x_adv = self.task_oriented_attack() if method in ("tod-at", "det-advprop") else self.attack()
            x_adv = checked(x_adv)
            S_adv = self.fpn(self.S, x_adv)
        S_x = self.fpn(self.S, self.x)
        loss = settings["alpha"] * self.L(S_x) + (1 - settings["alpha"]) * self.L(S_adv)
        if method == "vanilla-fa":
            u = self.S.backbone(self.inputs(x_adv))[-1].mean((2, 3))
            for model in (self.T, self.S):
                v = model.backbone(self.inputs(self.x))[-1].mean((2, 3)).detach()
                loss += settings["cosine_weight"] * (1 - (u * v).sum(1) / u.norm(dim=1) / v.norm(dim=1)).mean()
        if method.startswith("udfa"):
            with torch.no_grad():
                T_x, sg_S_x = self.fpn(self.T, self.x), self.fpn(self.S, self.x)
            M = masks([each.boxes for each in self.targets], [level.shape[2:] for level in T_x], settings["mask_scale"])
            pairs = [(S_adv, T_x), (S_adv, sg_S_x), (S_x, T_x)]
            fea1, fea2, fea3 = (distance(A, B, M, settings["gamma_fg"], settings["gamma_bg"]) for A, B in pairs)
            loss += settings["beta"] * 0.5 * (fea1 + fea2 + settings["lambda"] * fea3)
        return loss

    def tensors(self):
        """Every weight and statistic, with a twin's under <bn>.aux_bn."""
        tensors = self.S.state_dict(keep_vars=True)
        for name, twin in self.twins.items():
            tensors |= twin.state_dict(prefix=f"{name}.aux_bn.", keep_vars=True)
        return {
            name: tensor for name, tensor in tensors.items() if tensor.is_floating_point() and "data_pre" not in name
        }
