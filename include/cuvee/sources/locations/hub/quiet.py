"""Keeps the Hub's libraries from sending telemetry and drawing progress bars for Cuvee's calls.

Their settings are global, and belong to whoever imported Cuvee. So they are put back after each
call. A user who has asked for progress bars in the environment still gets them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from cuvee.sources.scoped import SharedScope


@contextmanager
def _silence_hub() -> Iterator[None]:
    from huggingface_hub import constants
    from huggingface_hub.utils.tqdm import disable_progress_bars, progress_bar_states

    was_telemetry_off = constants.HF_HUB_DISABLE_TELEMETRY
    # Enabling the bars again would forget which groups of them the caller had switched off.
    bar_states = dict(progress_bar_states)
    constants.HF_HUB_DISABLE_TELEMETRY = True
    if constants.HF_HUB_DISABLE_PROGRESS_BARS is None:
        disable_progress_bars()
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_telemetry_off
        progress_bar_states.clear()
        progress_bar_states.update(bar_states)


@contextmanager
def _silence_datasets() -> Iterator[None]:
    import datasets

    counted_downloads = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
    is_users_choice = datasets.config.HF_DATASETS_DISABLE_PROGRESS_BARS is not None
    hides_bars = not is_users_choice and not datasets.are_progress_bars_disabled()
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    if hides_bars:
        datasets.disable_progress_bars()
    try:
        yield
    finally:
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = counted_downloads
        if hides_bars:
            datasets.enable_progress_bars()


quiet_hub = SharedScope(_silence_hub)
# Apart, because `datasets` takes a second to import and few calls need it.
quiet_datasets = SharedScope(_silence_datasets)
