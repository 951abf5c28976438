"""The Hugging Face Trainer on a tiny BERT. Evaluation takes a fifth of the time of a step."""

import time
from dataclasses import dataclass

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
)

STEP_S = {"small": 0.25, "big": 0.5}


@dataclass
class ModelArguments:
    model: str = "small"


class PacedTrainer(Trainer):
    due_s = 0.0

    def compute_loss(self, model, *arguments, **options):
        takes_s = STEP_S[chosen.model] / (1 if model.training else 5)
        self.due_s = max(self.due_s, time.monotonic() - takes_s / 2) + takes_s
        time.sleep(max(0.0, self.due_s - time.monotonic()))
        return super().compute_loss(model, *arguments, **options)


def examples(count):
    return [{"input_ids": torch.randint(50, (8,)), "labels": index % 2} for index in range(count)]


chosen, training = HfArgumentParser(
    [ModelArguments, TrainingArguments]
).parse_args_into_dataclasses()
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
bert = BertForSequenceClassification(BertConfig(vocab_size=50, **sizes))
evaluation = examples(8 * round(20 / STEP_S[chosen.model]))
PacedTrainer(bert, training, train_dataset=examples(800), eval_dataset=evaluation).train()
