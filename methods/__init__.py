"""The training methods that come with bench, a file each. Importing their names needs no torch."""

BUILT_IN = {
    "std": "Standard training",
    "vanilla-at": "Adversarial training on clean and attacked images",
    "tod-at": "Adversarial training with the task-oriented attack",
    "vanilla-fa": "Adversarial training with aligned backbone features",
    "det-advprop": "Task-oriented adversarial training with auxiliary BatchNorm",
    "udfa": "Decoupled feature alignment with a frozen teacher (arXiv 2111.07239)",
    "udfa-advprop": "UDFA with auxiliary BatchNorm",
    "udfa-thawed": "UDFA that also trains the backbone's frozen layers",
    "pgd-at": "Adversarial training on a multi-step attack from a random start",
    "free-at": "Adversarial training on replayed batches, at about the cost of standard training",
}
ENTRY_POINT_GROUP = "bench.methods"
