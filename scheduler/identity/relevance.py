"""Says whether an argument is likely to change a job's speed, by its name and its value."""

import functools
import re
from enum import Enum, auto


class Relevance(Enum):
    """Measurements can overrule UNLIKELY and LIKELY."""

    NEVER = auto()
    UNLIKELY = auto()
    LIKELY = auto()
    ALWAYS = auto()


def _words(pattern: str) -> re.Pattern[str]:
    """Matches whole words of a name such as `train_image_size`."""
    return re.compile(rf"(?:^|_)(?:{pattern})(?:_|$)")


_BOOKKEEPING_SECTION = re.compile(
    r"(?:^|\.)(?:hydra|wandb|mlflow|comet|neptune|tensorboard|logger|logging|callbacks)\."
)
_SECRET = _words(r"token$|secret|password|passwd|credentials?|(?:api|access|private)_?key|auth")
_IDENTITY = _words(
    r"seeds?|random_state|rng|port|(?:local|node|global)_rank|^rank$|master|rdzv|dist_url"
    r"|(?:run|job|exp|experiment|task|trial|sweep|wandb)_?(?:id|idx|index|num|number)"
)
_SHAPE = _words(
    r"(?:size|sz|dims?|len|length|channels|features|layers?|heads?|depth|width|tokens|res"
    r"|resolution|classes|experts|workers)$|accum\w*|checkpointing|inference_steps|update_freq"
)
_OUTPUT = _words(
    r"out|output|outputs|(?:out|output|save|log|work|run|exp|result)_?(?:dir|path|folder|file|root)"
    r"|save|logs?|logging|results?|report_to|wandb|mlflow|comet|tensorboard|tb|verbose|quiet"
    r"|print|progress|tqdm|hub|overwrite|default_root_dir|cache_dir|tmp_?dir|experiment_dir"
    r"|dest|destination|logger|exist_ok|^track$"
)
_LABEL = re.compile(
    r"(?:(?:run|exp|experiment|job|project|trial|study|sweep|group)_?)?"
    r"(?:name|tags?|notes?|comment|desc|description|label|id|suffix|prefix)"
    r"|run|exp|trial|repeat|project|entity|group|o"
)
_TRAINING_RECIPE = _words(
    r"\w*lr|learning_rate|wd|decay|momentum|dropout|drop|warm_?up|betas?\d?|eps|epsilon|gamma"
    r"|smoothing|clip|grad_norm|sched|scheduler|patience|fold|resume|\w*epochs?"
    r"|^(?:(?:max|total|num|train|training)_)*(?:steps|iters?|iterations|updates?|timesteps)$"
    r"|(?:checkpoints?|ckpt)_(?:dir|path|folder|steps)|every|interval|freq|frequency"
    r"|eval|evaluation|val|valid|validation|test|^(?:max_)?(?:time|seconds|duration)$"
)
_ARCHITECTURE = _words(
    r"model|arch|architecture|net|network|backbone|encoder|decoder|config|cfg|script|code"
    r"|dataset|task|env|precision|dtype|amp|fp16|bf16|fp8|tf32|compile|quant\w*|bits|batch|bs"
    r"|lora_r|rank|hidden|embd|patch|stride|scale|mult|multiplier|offload|stage|^a$|^m$"
)
_NETWORK = _words(r"(?:model|arch|backbone)(?:_name|_type|_id|_path|_name_or_path)?$")
EVALUATION = re.compile(r"(?<![a-z])(?:eval|val|valid|validation|test)(?![a-z])")
_FRACTION = re.compile(r"-?(?:\d*\.\d+(?:e-?\d+)?|\d+e-\d+)", re.IGNORECASE)


def relevance(key: str, value: str) -> Relevance:
    """A number with a fraction is nearly always a coefficient, which costs no time."""
    by_name = _by_name(key)
    if by_name is Relevance.LIKELY and _FRACTION.fullmatch(value):
        return Relevance.UNLIKELY
    return by_name


@functools.lru_cache(maxsize=4096)
def _by_name(key: str) -> Relevance:
    section, _, name = key.rpartition(".")
    if _BOOKKEEPING_SECTION.search(key) or _SECRET.search(name):
        return Relevance.NEVER
    if _IDENTITY.search(name) and not (section and name == "rank"):
        return Relevance.NEVER
    if _SHAPE.search(name):
        return Relevance.UNLIKELY if EVALUATION.search(key) else Relevance.ALWAYS
    if _OUTPUT.search(name):
        return Relevance.NEVER
    is_of_architecture = _ARCHITECTURE.search(section.rpartition(".")[2])
    if _LABEL.fullmatch(name):
        return Relevance.ALWAYS if is_of_architecture else Relevance.UNLIKELY
    if _NETWORK.search(name):
        return Relevance.ALWAYS
    if _TRAINING_RECIPE.search(name):
        return Relevance.UNLIKELY
    return (
        Relevance.ALWAYS if _ARCHITECTURE.search(name) and "dir" not in name else Relevance.LIKELY
    )
