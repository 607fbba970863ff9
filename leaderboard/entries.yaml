# The entries of the project's leaderboard. `make results` makes them, and docs/leaderboard.md explains them.

# One budget and one rate for all. These are benchmark.yaml's keys, and what is not here keeps its default.
train:
  epochs: 4
  rate: 0.0003
  precision: bfloat16

scoring:
  split: final
  limit: 200
  audit_limit: 50

# A method is a name or a .py file. An entry may also have a `seed`, and `train` settings of its own.
entries:
  teacher: {method: null}
  std: {method: std}
  udfa: {method: udfa}
  vanilla-at: {method: vanilla-at}
  tod-at: {method: tod-at}
  vanilla-fa: {method: vanilla-fa}
  det-advprop: {method: det-advprop}
  udfa-advprop: {method: udfa-advprop}
  pgd-at: {method: pgd-at}
  free-at: {method: free-at, train: {method: {radius: 2/255, replays: 2}}}
  std-corrupted: {method: std, train: {corrupted_augmentation: true}}
  udfa-corrupted: {method: udfa, train: {corrupted_augmentation: true}}
  # Its steps cost more, and three epochs keep it within UDFA's time.
  udfa-thawed-seed0: {method: udfa-thawed, train: {epochs: 3}}
  udfa-thawed-seed1: {method: udfa-thawed, seed: 1, train: {epochs: 3}}
  udfa-24-epochs: {method: udfa, train: {epochs: 24}}

# Scored clean and under PGD only, for the docs. They are not ranked.
ablations:
  udfa-without-fea3: {method: udfa, train: {method: {lambda: 0}}}
  std-batch-statistics: {method: leaderboard/batch_statistics.py}
  udfa-seed1: {method: udfa, seed: 1}
  udfa-higher-rate: {method: udfa, train: {rate: 0.0006}}
