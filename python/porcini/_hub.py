"""The Hugging Face hub's client. The native half imports this only when a model is named there."""

from huggingface_hub import hf_hub_download


def download(repository: str, path: str, revision: str) -> str:
    return str(hf_hub_download(repository, path, revision=revision, library_name="porcini"))
