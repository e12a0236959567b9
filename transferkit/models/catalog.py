"""The backbones that `backbone: auto` chooses among. All of these weights are under the Apache 2.0 licence."""

from transferkit.errors import TransferkitError, note
from transferkit.models import hub

# In order of trial: the first was best or level with the best on every kind of picture measured.
DEFAULTS = ("convnext_tiny.fb_in22k", "vit_small_patch14_dinov2.lvd142m", "resnet18.a1_in1k")
# Used only when they are on disk and the defaults cannot be had.
RESERVES = ("resnet50.a1_in1k", "efficientnet_b0.ra_in1k", "mobilenetv3_large_100.ra_in1k")


def available(count: int) -> list[str]:
    """The first `count` defaults, downloaded if need be; failing that, the best that are on disk."""

    def on_disk(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if hub.on_disk(f"timm/{name}", *hub.WEIGHT_FILES)]

    wanted = DEFAULTS[:count]
    try:
        for name in wanted:
            hub.obtain(f"timm/{name}", *hub.WEIGHT_FILES, asked_as=name)
    except hub.UnavailableError:
        names = on_disk(DEFAULTS + RESERVES)[:count]
        if not names:
            raise TransferkitError(
                "No pre-trained weights are on disk, and none can be downloaded. On a machine with a network, run "
                "`transferkit fetch` and copy its model cache here; or give a local folder as backbone."
            ) from None
        missing = ", ".join(name for name in wanted if name not in names)
        note(f"Choosing among the weights on disk: {missing} cannot be downloaded. `transferkit fetch` gets them.")
        return names
    return list(wanted)
