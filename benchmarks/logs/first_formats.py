"""The formats that the reader was designed with. They are written from memory of the programs."""

from benchmarks.logs.printing import Format

_GLOG = "I0921 {clock}.{ms:03}114 140213 "
_LOGGING = "{date} {clock},{ms:03} - trainer - INFO - "

FORMATS = [
    Format("plain", "step {step} loss {loss:.4f}", 10),
    Format("counter alone", "iteration {step}", 100),
    Format("no words", "{step} {loss}", 100),
    Format("name after", "{step} steps, {tokens} tokens, loss {loss:.3f}", 50),
    Format("epoch and fraction", "Epoch {epoch} [{batch}/{batches}] loss={loss:.3f}", 10),
    Format("epoch and step", "Epoch [{epoch}/9], Step [{batch}/{batches}], Loss: {loss:.4f}", 100),
    Format("no total", "epoch {epoch0} batch {batch0}: loss {loss:.3f}", 25),
    Format("JSON", '{{"time": {unix:.3f}, "loss": {loss}, "lr": {lr}, "step": {step}}}', 20),
    Format("dict", "{{'train/loss': {loss}, 'trainer/global_step': {step}, 'mem': {memory}}}"),
    Format(
        "logging", _LOGGING + "[pid 4711] it={step} loss={loss:.2f} elapsed={elapsed_s:.0f}s", 5
    ),
    Format("thousands", "Step {step:,} of {steps:,} | loss {loss:.3f} | {tokens:,} tokens", 250),
    Format("scaled", "step {thousands:.1f}k loss {loss:.3f}", 100),
    Format("rank prefix", "[rankRANK]: step: {step} loss: {loss:.3f}", 10),
    Format("srun label", "RANK: iter {step}/{steps} loss {loss:.3f}", 10),
    Format("redrawn", "\rbatch {batch}/{batches}  loss {loss:.3f}  ETA {left_s:.0f}s"),
    Format("own word", "round {step}: loss {loss:.4f}, took {step_ms:.0f} ms"),
    Format("under a test folder", "[/data/test/eval.py:88] step {step} loss {loss:.3f}", 10),
    Format("with a validation loss", "step {step}: val loss {loss:.4f}", 500),
    Format("CSV", "{elapsed_s:.0f},{step},{loss:.4f}", 10, header="seconds,step,loss"),
    Format("samples only", "seen {samples} samples, loss {loss:.3f}", 10, "samples"),
    Format("tokens only", "tokens_seen={tokens} loss={loss:.3f} lr={lr:.2e}", 10, "tokens"),
    Format("epochs only", "Epoch {step:03}: train loss {loss:.3f}, val acc 0.81", unit="epochs"),
    Format(
        "PyTorch's MNIST example",
        "Train Epoch: {epoch} [{seen}/{dataset} ({percent:.0f}%)]\tLoss: {loss:.6f}",
        10,
        "samples",
    ),
    Format(
        "PyTorch's ImageNet example",
        "Epoch: [{epoch0}][{batch:4}/{batches}]\tTime {step_s:6.3f} ({step_s:6.3f})\t"
        "Loss {loss:.4e} ({loss:.4e})\tAcc@1  12.50 ( 11.72)",
        10,
    ),
    Format("PyTorch's CIFAR tutorial", "[{epoch}, {batch:5}] loss: {loss:.3f}", 2000),
    Format("DCGAN", "[{epoch0}/25][{batch0}/{batches}] Loss_D: {loss:.4f} D(x): 0.71", 50),
    Format(
        "detectron2",
        "[09/21 {clock} d2.utils.events]:  eta: {left}  iter: {step}  total_loss: {loss:.3f}  "
        "time: {step_s:.4f}  lr: {lr:.5g}  max_mem: {memory}M",
        20,
    ),
    Format(
        "mmengine",
        "09/21 {clock} - mmengine - INFO - Epoch(train)  [{epoch}][{batch:4}/{batches}]  "
        "lr: {lr:.4e}  eta: {left}  time: {step_s:.4f}  memory: {memory}  loss: {loss:.4f}",
        50,
    ),
    Format(
        "PaddleDetection",
        "[09/21 {clock}] ppdet.engine INFO: Epoch: [{epoch0}] [{batch0:4}/{batches}] "
        "learning_rate: {lr:.6f} loss: {loss:.6f} eta: {left} ips: 31.0552 images/s",
        20,
    ),
    Format(
        "ESPnet",
        "[gpu7] {date} {clock},{ms:03} (trainer:737) INFO: {epoch}epoch:train:{batch0}-{batch}"
        "batch: iter_time=2.1e-04, forward_time=0.112, loss={loss:.3f}, train_time={step_s:.3f}",
        100,
    ),
    Format(
        "OpenNMT",
        "[{date} {clock},{ms:03} INFO] Step {step}/{steps}; acc: 31.2; ppl: 88.0; "
        "xent: {loss:.1f}; lr: {lr:.5f}; sents: {any:7}; bsz: 3011/3390/121; 9011/9950 tok/s; "
        "{elapsed_s:6.0f} sec;",
        50,
    ),
    Format(
        "torchtitan",
        "[rank0]:[titan] {date} {clock},{ms:03} - root - INFO - \x1b[31mstep: {step:2}  "
        "\x1b[32mloss: {loss:7.4f}  \x1b[33mmemory: 41.20GiB(52.10%)  tps: 5,{any:03}\x1b[39m",
        10,
    ),
    Format(
        "torchtune",
        "\r{epoch}|{step}|Loss: {loss}: {percent:3.0f}%|██  | {batch}/{batches} "
        "[00:09<01:10, 2.0s/it]",
    ),
    Format(
        "LitGPT",
        "Epoch {epoch} | iter {micro} step {step} | loss train: {loss:.3f}, val: n/a | "
        "iter time: {step_ms:.2f} ms (step)",
    ),
    Format(
        "MaxText",
        "completed step: {step}, seconds: {step_s:.3f}, TFLOP/s/device: 151.2, "
        "Tokens/s/device: 9120.3, total_weights: 65536, loss: {loss:.3f}",
    ),
    Format("T5X", _GLOG + "logging_writer.py:48] [{step}] accuracy=0.41, loss={loss:.5f}", 100),
    Format(
        "Composer",
        "[epoch={epoch}][batch={batch}/{batches}]:\n\t Train time/sample: {samples}\n"
        "\t Train time/batch: {step}\n\t Train loss/train/total: {loss:.4f}",
        10,
    ),
    Format("CleanRL", "global_step={step}, episodic_return=[{any}.]\nSPS: {any}", 512),
    Format(
        "RLlib",
        "| PPO_Hopper_7f3a1_00000 | RUNNING | 10.0.0.5:811 | {step} | {elapsed_s:.3f} | {samples} "
        "| {loss:.2f} |",
        header="| Trial name | status | loc | iter | total time (s) | ts | reward |",
    ),
    Format(
        "Stable-Baselines3's table",
        "| rollout/ | |\n|    ep_len_mean | {any} |\n| time/ | |\n|    fps | {any} |\n"
        "|    iterations | {step} |\n|    time_elapsed | {elapsed_s:.0f} |\n"
        "|    total_timesteps | {samples} |\n| train/ | |\n|    loss | {loss:.3f} |",
    ),
    Format(
        "rsl_rl",
        "\x1b[1m Learning iteration {step}/{steps} \x1b[0m\n\n"
        "   Computation: 8{any} steps/s (collection: 0.9s, learning 0.1s)\n"
        "   Surrogate loss: {loss:.4f}\n   Total timesteps: {samples}\n   ETA: {left_s:.1f}s",
    ),
    Format("XGBoost", "[{step}]\tvalidation_0-logloss:{loss:.5f}"),
    Format(
        "CatBoost", "{step}:\tlearn: {loss:.7f}\ttotal: {elapsed_s:.1f}s\tremaining: {left_s:.1f}s"
    ),
    Format("Keras", "\r{batch}/{batches} ━━━━━━━━ 3s {step_ms:.0f}ms/step - loss: {loss:.4f}"),
    Format(
        "diffusers",
        "\rSteps: {percent:3.0f}%|█▏ | {step}/{steps} "
        "[00:09<01:10,  1.9it/s, lr={lr}, step_loss=0.1]",
    ),
    Format("a clock", "{date} {clock} still running, load 0.{any}", unit=None),
    Format("elapsed seconds", "elapsed: {elapsed_s:.0f} s, loss {loss:.3f}", unit=None),
    Format("seconds first", "[{elapsed_s:.0f}] loss {loss:.3f}", unit=None),
    Format("Unix time", "{unix:.0f} loss {loss:.3f}", unit=None),
    Format("an ETA", "loss {loss:.3f} eta {left_s:.0f}s", unit=None),
    Format("a percentage", "training: {percent:.0f}% done, loss {loss:.3f}", unit=None),
    Format("memory", "loss {loss:.3f} allocated {memory} MiB, cache {memory}/81920", unit=None),
    Format("a rising learning rate", "warming up: lr {lr:.6f}", unit=None),
    Format("request ids", _LOGGING + "finished request {step} in {loss:.2f} s", unit=None),
    Format(
        "an access log", '[{step}] 10.0.0.3 "POST /v1/embed HTTP/1.1" 200 {loss:.3f}', unit=None
    ),
    Format("a download", "Downloading shard {step}/{steps}", unit=None),
    Format("bytes", "model.bin {memory}/9000 MB ({loss:.1f} MB/s)", unit=None),
    Format("wget", "{samples}K .......... .......... {percent:.0f}% {loss:.1f}M 9s", unit=None),
    Format("a build", "[{step}/{steps}] Compiling kernel_{id}.cu", unit=None),
    Format("evaluation", "Test: [{batch}/{batches}] loss {loss:.3f}", unit=None),
    Format("evaluation in JSON", '{{"mode": "val", "iter": {step}, "loss": {loss}}}', unit=None),
    Format("lengths of episodes", "done after {any} steps with reward {loss:.1f}", unit=None),
    Format("tokens of a batch", "loss {loss:.3f} tokens {any}", unit=None),
    Format("a server's rate", "throughput: {any}.0 tokens/s, running: 3 reqs", unit=None),
]
