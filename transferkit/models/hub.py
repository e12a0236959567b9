"""Finding weights on disk, and downloading them only when they are not."""

from pathlib import Path

import huggingface_hub

from transferkit.errors import TransferkitError, first_line
from transferkit.progress import say

SECONDS_TO_ANSWER = 5
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


class UnavailableError(TransferkitError):
    """Weights are not on disk and cannot be downloaded."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(
            f"The weights of {name} are not on disk, and {cause}. On a machine with a network, run "
            f"`transferkit fetch --backbone {name}` and copy its model cache here; or give a local folder as backbone."
        )


def on_disk(repository: str, *names: str) -> Path | None:
    found = (huggingface_hub.try_to_load_from_cache(repository, name) for name in names)
    return next((Path(path) for path in found if isinstance(path, str)), None)


def reachable() -> bool:
    """Ask once, briefly: a download would retry for a long time before giving up."""
    if huggingface_hub.is_offline_mode():
        return False
    try:
        huggingface_hub.get_session().head(
            huggingface_hub.constants.ENDPOINT, timeout=SECONDS_TO_ANSWER, follow_redirects=False
        )
    except Exception:  # The type depends on which HTTP library this version of the hub's client uses.
        return False
    return True


def obtain(repository: str, *names: str, asked_as: str) -> Path:
    """The first of the files `names` that the repository has."""
    from huggingface_hub import errors

    if path := on_disk(repository, *names):
        return path
    if not reachable():
        raise UnavailableError(asked_as, "the model hub cannot be reached")
    cause = ""
    for name in names:
        say(f"Downloading {repository}/{name}")
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except (errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
            cause = cause or first_line(error)
    raise UnavailableError(asked_as, f"the model hub did not provide them ({cause})")
