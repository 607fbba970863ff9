"""The names of the 15 common corruptions. Importing them needs no torch; `apply` does the work."""

FAMILIES = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "weather": ("snow", "frost", "fog", "brightness"),
    "digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
}
NAMES = tuple(name for names in FAMILIES.values() for name in names)
SEVERITIES = (1, 2, 3, 4, 5)
SMALLEST_SIDE = 32
REFERENCE_SIDE = 640
"""The long side of the images that the corruptions' parameters were chosen for."""
