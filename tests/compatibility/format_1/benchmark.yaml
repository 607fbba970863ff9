format: 1
data: voc
split: test
standard_data: {coco: coco, voc: voc}
model: {classes: [red, green, blue], architecture: ssdlite320_mobilenet_v3_large, input: [128, 96]}
class_map: {red: green, blue: null}
seed: 7
attack: {eps: 4/255, steps: [1, 3], step_size: eps/steps, start: random, loss: [loss_cls]}
corruptions: {channel_order: bgr}
score_threshold: 0.01
replicates: 50
device: cpu
batch_size: 3
compile: true
precision: bfloat16
train:
  split: train
  model: gflv1-slim
  pretrained: false
  input: [128, 96]
  recipe: minitrain
  epochs: 2
  teacher_epochs: 3
  batch_size: 2
  optimiser: sgd
  rate: 0.002
  sgd_rate_at_16: 0.02
  adamw_rate_at_16: 0.002
  adamw_teacher_rate_at_16: 0.001
  warmup_steps: 1
  decay: steps
  momentum: 0.8
  weight_decay: 0.001
  clip: 10
  precision: float32
  corrupted_augmentation: true
  method:
    {attack_step: 1/255, alpha: 0.4, beta: 0.5, lambda: 2, gamma_fg: 2, gamma_bg: 3, mask_scale: 9, cosine_weight: 2,
     radius: 2/255, radius_growth: 0.5, attack_steps: 2, replays: 2}
recipes:
  voc: {epochs: 5, optimiser: adamw}
  coco: {epochs: 6, rate: 0.003}
  minitrain: {epochs: 7, decay: cosine}
  demo: {epochs: 1, clip: 5}
