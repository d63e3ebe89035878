"""Hugging Face's layout: picks a folder's model among its variants, and downloads one."""

from __future__ import annotations

import mmap
import posixpath
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from anyshape.batch.entries import Broken, HubModel, Skipped
from anyshape.batch.manifest import suggestion
from anyshape.frontend.models.files import is_model_name
from anyshape.runtime.errors import Error

SCHEME = "hf://"
WEIGHTS = (".safetensors", ".bin", ".h5", ".msgpack", ".gguf")

_ADDRESS = re.compile(
    r"(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/pr/\d+|[^/]+))?(?:/(?P<file>.*))?"
)
# What Optimum, Transformers.js and Sentence Transformers add to the name of a derived model.
_VARIANT = re.compile(r"[_.-](quant\w*|q?u?int\d\w*|q\d\w*|fp16|bf16|bnb4|O\d|optimized)$")
# How the entry `location` of a tensor's external data starts in an ONNX file, up to its text.
_LOCATION = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")


def choose(files: Collection[str], name: str) -> str | Skipped | Broken:
    """The plain model among a folder's files, which are relative paths."""
    models = sorted(file for file in files if is_model_name(posixpath.basename(file)))
    if not models:
        return Skipped("it has no .onnx or .pt2 file; export it to ONNX or with torch.export")
    stems = {file: Path(file).stem for file in models}
    plain = [file for file in models if not _VARIANT.search(stems[file])]
    for choices in (models, plain, [file for file in plain if stems[file] == "model"]):
        if len(choices) == 1:
            return choices[0]
    return Broken(
        f"{name} holds {len(models)} models ({', '.join(models)}); pick one in anyshape.toml, "
        f'with file = "{(plain or models)[0]}" under [models."{name}"]'
    )


def parse_address(address: str) -> HubModel:
    parts = _ADDRESS.fullmatch(address.removeprefix(SCHEME))
    if parts is None:
        raise Error(f"expected hf://OWNER/NAME[@REVISION][/FILE], but got {address!r}")
    revision = parts["revision"] and unquote(parts["revision"])
    return HubModel(parts["repository"], revision, parts["file"] or None)


def download(model: HubModel, name: str) -> Path | Skipped | Broken:
    """Fetches the model's file and its external data into the Hub's cache, and nothing else."""
    import huggingface_hub  # which is slow to load

    def fetch(file: str, revision: str | None) -> Path:
        return Path(huggingface_hub.hf_hub_download(model.repository, file, revision=revision))

    try:
        commit, files = _listing(huggingface_hub, model)
        if model.file and model.file not in files:
            advice = suggestion(model.file, [file for file in files if is_model_name(file)])
            return Broken(f"{model.repository} has no file {model.file!r}; {advice}")
        chosen = model.file or choose(files, name)
        if isinstance(chosen, Broken):
            return Broken(f"{chosen.reason}, or add its path to the address")
        if isinstance(chosen, Skipped):
            return chosen
        path = fetch(chosen, model.revision)  # by that name, which the cache then remembers
        for location in _locations(path):
            file = posixpath.normpath(posixpath.join(posixpath.dirname(chosen), location))
            if file in files:  # the importer says what is wrong with any other
                fetch(file, commit)
    except Exception as error:  # the client raises its own classes, and those of its HTTP library
        cause = " ".join(str(error).split()) or type(error).__name__
        return Broken(f"{SCHEME}{model.repository} could not be downloaded: {cause}")
    return path


def _listing(client: Any, model: HubModel) -> tuple[str, list[str]]:
    """The commit and its files. Without the network, those that the cache has."""
    try:
        info = client.model_info(model.repository, revision=model.revision, timeout=60)
        return info.sha, [each.rfilename for each in info.siblings or ()]
    except client.errors.HfHubHTTPError:
        raise
    except Exception as error:
        revision = model.revision or "main"
        cached = (
            each
            for repository in _cached_repositories(client)
            if (repository.repo_type, repository.repo_id) == ("model", model.repository)
            for each in repository.revisions
            if revision == each.commit_hash or revision in each.refs
        )
        if (found := next(cached, None)) is None:
            raise error from None
        paths = (each.file_path.relative_to(found.snapshot_path) for each in found.files)
        return found.commit_hash, list(map(str, paths))


def _cached_repositories(client: Any) -> Any:
    return client.scan_cache_dir().repos if Path(client.constants.HF_HUB_CACHE).is_dir() else ()


def _locations(path: Path) -> set[str]:
    """The external data that a file names. A search for them needs no memory, unlike a parse."""
    if path.suffix.lower() != ".onnx" or not path.stat().st_size:
        return set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found = set()
        for match in _LOCATION.finditer(data):
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
            found.add(data[match.end() : match.end() + length].decode(errors="replace"))
        return found
