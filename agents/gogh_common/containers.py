"""How images and mounts are written, and which variables stay outside a container.

Each ValueError completes a sentence that begins with the text that was given.
"""

from __future__ import annotations

import re
from typing import NamedTuple

# Pyxis's options that are no field of a job reach its node in these.
WORKDIR_VARIABLE = "GOGH_CONTAINER_WORKDIR"
NO_HOME_VARIABLE = "GOGH_CONTAINER_NO_HOME"

_SCHEMES = ("docker", "oras", "library")
_FILE = re.compile(r"(?:\.{1,2}|~)?/.*|.*(?:/|\.(?:sif|simg|img|sqsh|sqfs|squashfs))")
_REFERENCE = re.compile(r"[\w.\[\]:-]+(?:/[\w.:-]+)*(?:@sha\d+:[0-9a-f]+)?", re.ASCII)
# The last two are what a mount is anyway.
_MOUNT_FLAGS = {"ro", "rw", "bind", "rbind"}
# These say where the submitter's software is, and would hide the image's own.
_OF_THE_HOST = re.compile(
    r"PATH|SHELL|BASH_ENV|LD_(?:LIBRARY_PATH|PRELOAD)|PYTHON(?:PATH|HOME|STARTUP|USERBASE)"
    r"|VIRTUAL_ENV(?:_PROMPT)?|_?(?:CONDA|MAMBA|PYENV|LMOD)_\w+|MODULE(?:PATH|SHOME)|LOADEDMODULES"
    r"|(?:LIBRARY|C_INCLUDE|CPLUS_INCLUDE|PKG_CONFIG|CMAKE_PREFIX|NODE|JULIA_DEPOT|JULIA_LOAD)_PATH"
    r"|(?:C|MAN|CLASS)PATH|PERL5LIB|R_LIBS\w*|CC|CXX|FC|OPAL_PREFIX"
    r"|(?:CUDA|CUDNN|NCCL|MPI|JAVA|R)_(?:HOME|PATH|ROOT)"
)


class Mount(NamedTuple):
    """With no `target`, it is at its source's path."""

    source: str
    target: str = ""
    is_read_only: bool = False


def image(text: str, *, bare_is_remote: bool = False) -> str:
    """A path or a URI, also for Docker's `name:tag` and Pyxis's `registry#name:tag`.

    A bare name, such as `ubuntu`, is a registry's in Pyxis, and a folder's in Apptainer.
    """
    if not text or not text.isprintable() or text.startswith("-"):
        raise ValueError("is neither a path nor an image's name.")
    scheme, is_uri, name = text.partition("://")
    if not is_uri:
        if _FILE.fullmatch(text) or not (bare_is_remote or re.search("[:#]", text)):
            return text
        scheme, name = "docker", text
    if scheme not in _SCHEMES:
        raise ValueError(f"must be a path, or begin with {'://, '.join(_SCHEMES)}://.")
    name = name.replace("#", "/", 1)
    if re.match(r"[^/]*@(?!sha\d+:)", name):
        raise ValueError("names a user. Log in with `apptainer registry login` instead.")
    if not _REFERENCE.fullmatch(name):
        raise ValueError("is not an image's name, such as docker://pytorch/pytorch:latest.")
    return f"{scheme}://{name}"


def is_remote(name: str) -> bool:
    """Of a name that `image` gave."""
    return name.partition("://")[0] in _SCHEMES and "://" in name


def mount(text: str) -> Mount:
    """SOURCE[:TARGET[:FLAGS]], as Apptainer and Pyxis write it."""
    source, target, flags = (*text.split(":", 2), "", "")[:3]
    if not source or "," in text or not text.isprintable():
        raise ValueError("must be SOURCE, SOURCE:TARGET or SOURCE:TARGET:ro.")
    if source in ("tmpfs", "umount"):
        raise ValueError("is not supported: only a node's files and folders can be mounted.")
    if target and not target.startswith("/"):
        raise ValueError("needs an absolute path as its target.")
    if unknown := [flag for flag in flags.split("+") if flag and flag not in _MOUNT_FLAGS]:
        raise ValueError(f"has the flag {unknown[0]}, and only ro and rw are supported.")
    return Mount(source, target, "ro" in flags.split("+"))


def is_of_the_host(variable: str) -> bool:
    """Such a variable enters a container only if it was given by name."""
    return bool(_OF_THE_HOST.fullmatch(variable))


def can_enter(variable: str) -> bool:
    """Apptainer passes variables on through a shell."""
    return variable.isascii() and variable.isidentifier()
