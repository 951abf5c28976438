"""How far a job is, over attempts that resume from checkpoints, and what its moves have lost."""

from gogh_web.jobs.progress.counting import forget, kept, show, show_traffic
from gogh_web.jobs.progress.saves import kept_share, may_have_checkpoint, note_handler, note_save

__all__ = [
    "forget",
    "kept",
    "kept_share",
    "may_have_checkpoint",
    "note_handler",
    "note_save",
    "show",
    "show_traffic",
]
