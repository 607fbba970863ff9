# Every default of bench. Your own file, given with --config, holds only the keys that it changes.
# It may also be a copy of this file: lines that you leave unedited then have no effect.
format: 1

# The dataset folder or annotation file, when --data is not given. A relative path starts at your file's folder.
data: null
# null is the set's labelled evaluation split: COCO val, VOC test.
split: null
# Training on an evaluation image, or scoring a model on a training image, is an error. Images are compared by their
# files' hashes. true allows both; such a run is flagged, and not ranked.
allow_overlap: false
# Whether boxes were drawn on the image after its EXIF orientation (apply), or on the stored pixels (ignore).
# auto follows the format's labelling tool and the annotated sizes, and is an error where those do not decide.
exif_orientation: auto
# With no data at all, a model with COCO's or VOC's classes is scored on the set in this folder.
standard_data:
  coco: data/coco
  voc: data/VOCdevkit/VOC2007

# What a checkpoint may not say of itself. bench asks for these when it needs them, and never guesses.
model:
  # The class names, in the order of the model's outputs.
  classes: null
  # For weights that fit several architectures. The message lists them, and docs/checkpoints.md has more.
  architecture: null
  # For weights that do not record their input size, if it is not their framework's default: [long side, short side].
  input: null

# Dataset class -> model class, for names that do not match by themselves. null leaves the class out.
# For example: {pedestrian: person, rider: person, trailer: null}
class_map: {}

# Decides the --limit sample, the corruptions' randomness and any randomness in the attack.
seed: 0

# L-infinity PGD on the resized image, against the true boxes.
attack:
  # The radius, on pixels of 0..255. 8 and 8/255 mean the same.
  eps: 8/255
  # One cell for each count: pgd-1, pgd-2, pgd-4. adv AP is their mean.
  steps: [1, 2, 4]
  # A size such as 2/255, a fraction such as eps/4, or eps/steps. With eps/4 the three cells reach
  # 2, 4 and 8/255 and share one trajectory. With eps/steps each reaches eps, on a trajectory of its own.
  step_size: eps/4
  # clean, or random: uniform within eps.
  start: clean
  # total is the detector's whole training loss. Or name its terms, such as [loss_cls].
  loss: total

corruptions:
  # mmdet's own tool corrupts BGR, which changes frost, snow and JPEG. Choose bgr to compare with its tables.
  channel_order: rgb
  # detector: an image whose long side exceeds both 640 and the model's input is first reduced to the larger of the
  # two, since the corruptions' parameters are in pixels. native corrupts the stored pixels.
  resolution: detector

# Up to 0.05, this lowers a detector's own score threshold, since a higher one cuts the precision curve short.
# Above 0.05, it also drops every detection that scores under it.
score_threshold: 0.05

# Bootstrap resamples of the images, behind each 95% interval.
replicates: 200

# cpu, cuda, cuda:N or N. auto is cuda where there is a GPU, else cpu.
device: auto
# Corrupted versions of one image in a forward pass. auto goes by the input's size. It halves when memory runs out.
batch_size: auto
# On a GPU, compile an mmdet model for the corrupted cells. It takes a minute or so, and moves scores' last digits.
compile: false
# float32, float16 or bfloat16, for the corrupted cells. The last two move scores, so such a run is ranked apart.
precision: float32

# `bench train`. It prints what each `auto` became.
train:
  # null is the set's training split: COCO train, VOC trainval, or train where val is evaluated.
  # The `split` above is never trained on.
  split: null
  # The model to train when there is no teacher; `bench list` names them all.
  # auto is gflv2-r18 on a GPU, and gflv2-slim on a CPU.
  model: auto
  # Start that model's backbone from ImageNet weights, which come from Hugging Face.
  pretrained: true
  # Images are resized to fit this, as [long side, short side]. A teacher brings its own, which model.input changes.
  # auto is [1333, 800], or [320, 256] for a slim model, but never more than the set's usual image.
  input: auto
  # One of `recipes` below, which then replaces these defaults; or none. auto goes by the data.
  recipe: auto

  # Passes over the data. auto is 12, or on a small set as many as make 600 steps, up to 100.
  epochs: auto
  # The same, for training from ImageNet weights. null follows `epochs`.
  teacher_epochs: null
  # Images in a step, over all ranks. auto is 4 for each rank.
  batch_size: auto
  # sgd or adamw.
  optimiser: adamw
  # auto scales the rate for a batch of 16: in proportion to the batch for SGD, and to its square root for AdamW.
  # udfa-thawed takes half of that, and free-at a twentieth.
  rate: auto
  sgd_rate_at_16: 0.01
  adamw_rate_at_16: 0.0012
  # The same, for training from ImageNet weights.
  adamw_teacher_rate_at_16: 0.0006
  # Steps of linear warm-up from a thousandth of the rate. auto is 500, or a tenth of a shorter run.
  # From a teacher it is at least 100, so that a run too short to recover from the full rate never reaches it.
  warmup_steps: auto
  # cosine, or steps: tenfold drops after 8/12 and 11/12 of the run.
  decay: cosine
  # SGD's momentum, or AdamW's first beta.
  momentum: 0.9
  weight_decay: 0.0001
  # The largest gradient norm, or null for no clipping.
  clip: 35
  # float32, or bfloat16 for all but the attack and the losses. auto is bfloat16 on a GPU that has it.
  precision: auto
  # Give each training image one of the 15 corruptions, at severity 1. Reports then flag the model's mPC.
  corrupted_augmentation: false

  # Each method takes the ones that it declares. A method of your own may declare more.
  method:
    # The training attack's one step.
    attack_step: 2/255
    # The clean loss's share; the attacked loss has the rest.
    alpha: 0.5
    # UDFA: the weight of the feature loss, of its third term, and of objects and background within it.
    beta: 1
    lambda: 1
    gamma_fg: 1
    gamma_bg: 6
    # UDFA: a box of twice this side moves up to the second pyramid level. auto is 56 x the input's short side / 800.
    mask_scale: auto
    # Vanilla-FA: the weight of its two cosine terms.
    cosine_weight: 1
    # PGD-AT and Free-AT: how far the training attack may move a pixel.
    radius: 4/255
    # PGD-AT: the share of the run over which that radius grows from nothing.
    radius_growth: 0.75
    # PGD-AT: the steps of its attack.
    attack_steps: 3
    # Free-AT: the steps taken on each batch. They count towards `epochs`.
    replays: 4

# What each recipe changes under `train`. The first three are the UDFA paper's.
recipes:
  # VOC2007 + VOC2012 trainval: the paper's 12 epochs of 3 passes.
  voc: {epochs: 36, input: [1333, 800], batch_size: 16, optimiser: sgd, decay: steps, clip: null}
  coco:
    {epochs: 36, teacher_epochs: 12, input: [1333, 800], batch_size: 16, optimiser: sgd, decay: steps, clip: null,
     method: {gamma_fg: 5, gamma_bg: 30}}
  minitrain:
    {epochs: 36, input: [1333, 800], batch_size: 16, optimiser: sgd, decay: steps, clip: null,
     method: {gamma_fg: 5, gamma_bg: 30}}
  # The generated set. It needs no download.
  demo: {model: gflv2-slim, pretrained: false, teacher_epochs: 4, epochs: 2}
