"""Formats that were chosen after the reader was designed.

The words around each counter were checked against a public copy of the program's source or log.
The prefixes and the rest of each line are made up.
"""

from benchmarks.logs.printing import Format

_LOGGING = "{date} {clock},{ms:03} INFO "

FORMATS = [
    Format(
        "PyTorch's word language model",
        "| epoch {epoch:3} | {batch:5}/{batches:5} batches | lr 20.00 | ms/batch {step_ms:5.2f} | "
        "loss {loss:5.2f} | ppl   211.40",
        200,
    ),
    Format("PyTorch's quickstart", "loss: {loss:>7f}  [{seen:>5}/{dataset:>5}]", 100, "samples"),
    Format(
        "MXNet",
        "INFO:root:Epoch[{epoch0}] Batch [{batch0}-{batch}]\tSpeed: 811.20 samples/sec\t"
        "accuracy=0.{any}",
        50,
    ),
    Format(
        "OLMo",
        _LOGGING + "[step={step}/{steps},epoch=0]\n    train/CrossEntropyLoss={loss:.3f}\n"
        "    throughput/total_tokens={tokens:,}",
    ),
    Format(
        "StyleGAN2-ADA",
        "tick {step:<5} kimg {samples}.0  time 1m 02s  sec/tick {step_s:<7.1f} sec/kimg 15.31",
    ),
    Format(
        "Darknet",
        "\n {step}: {loss:f}, {loss:f} avg loss, {lr:f} rate, {step_s:f} seconds, "
        "{samples} images, 3.102 hours left",
    ),
    Format(
        "OpenCLIP",
        "{date},{clock} | INFO | Train Epoch: {epoch0} [{seen:>8}/{dataset} ({percent:.0f}%)] "
        "Data (t): 0.021 Batch (t): {step_s:.3f}, 911.402/s, 227.851/s/gpu Loss: {loss:.4f}",
        100,
        "samples",
    ),
    Format(
        "Marian",
        "[{date} {clock}] Ep. {epoch} : Up. {step} : Sen. {seen:,} : Cost {loss:.2f} : "
        "Time {step_s:.2f}s : 20110.31 words/s",
        500,
    ),
    Format(
        "LeRobot",
        "INFO {date} {clock} train.py:232 step:{thousands:.0f}K smpl:{thousands:.0f}K "
        "ep:{thousands:.0f}K epch:{epochs:.2f} loss:{loss:.3f} grdn:4.101 lr:1.0e-05",
        200,
    ),
    Format(
        "icefall",
        _LOGGING + "[train.py:901] Epoch {epoch}, batch {batch0}, loss[loss={loss:.4f}, over "
        "{any}.00 frames. ], tot_loss[loss={loss:.4f}, over 3{any}12.50 frames. ], "
        "batch size: {any}, lr: {lr:.2e}",
        50,
    ),
    Format("modded-nanogpt", "step:{step}/{steps} train_time:{elapsed_ms:.0f}ms step_avg:93.10ms"),
    Format(
        "DiT",
        "[\x1b[34m{date} {clock}\x1b[0m] (step={step:07}) Train Loss: {loss:.4f}, "
        "Train Steps/Sec: {rate:.2f}",
        100,
    ),
    Format(
        "rl_games",
        "fps step: 19{any} fps step and policy inference: 14{any} fps total: 12{any} "
        "epoch: {step}/{steps} frames: {samples}",
        unit="frames",
    ),
    Format(
        "Sample Factory",
        "[{date} {clock},{ms:03}][08122] Fps is (10 sec: {any}.1, 60 sec: {any}.0, "
        "300 sec: 801.2). Total num frames: {samples}. Throughput: 0: {any}.2. Samples: {samples}. "
        "Policy #0 lag: (min: 0.0, avg: 0.6, max: 2.0)",
        64,
        "frames",
    ),
    Format(
        "BasicSR",
        _LOGGING + "[train..][epoch:{epoch0:3}, iter:{step:8,}, lr:(2.000e-04,)] "
        "[eta: 1 day, {left}, time (data): {step_s:.3f} (0.002)] l_pix: {loss:.4e}",
        100,
    ),
    Format(
        "TensorFlow's object detection",
        "INFO:tensorflow:Step {step} per-step time {step_s:.3f}s\n"
        "I0921 {clock}.{ms:03}551 1402 model_lib_v2.py:705] "
        "Step {step} per-step time {step_s:.3f}s",
        100,
    ),
    Format(
        "TensorFlow's CIFAR tutorial",
        "{date} {clock}.{ms:03}201: step {step}, loss = {loss:.2f} ({any}.4 examples/sec; "
        "{step_s:.3f} sec/batch)",
        10,
    ),
    Format(
        "MLX",
        "Iter {step}: Train loss {loss:.3f}, Learning Rate {lr:.3e}, It/sec {rate:.3f}, "
        "Tokens/sec {any}.112, Trained Tokens {tokens}, Peak mem 9.120 GB",
        10,
    ),
    Format("WeNet", _LOGGING + "TRAIN Batch {epoch0}/{batch0} loss {loss:.6f} lr {lr:.8f}", 100),
    Format("Horovod's benchmark", "[1,0]<stdout>:Iter #{step}: {any}.3 img/sec per GPU"),
    Format(
        "CycleGAN",
        "(epoch: {epoch}, iters: {batch}, time: {step_s:.3f}, data: 0.002) D_A: {loss:.3f}",
        100,
    ),
    Format(
        "Coqui TTS",
        "\n\x1b[1m   --> TIME: {date} {clock} -- STEP: {batch0}/{batches} -- GLOBAL_STEP: {step}"
        "\x1b[0m\n     | > loss: {loss}  ({loss})\n     | > step_time: {step_s:.4f}  (0.41)",
        25,
    ),
    Format(
        "detectron2's evaluation",
        "[09/21 {clock} d2.evaluation.evaluator]: Inference done {step}/{steps}. "
        "Dataloading: 0.0011 s/iter. Inference: {step_s:.4f} s/iter. ETA={left}",
        50,
        None,
    ),
    Format("WeNet's validation", _LOGGING + "CV Batch 3/{step} loss {loss:.6f}", 100, None),
    Format(
        "SlowFast's test",
        'json_stats: {{"_type": "test_iter", "cur_iter": "{step}", "eta": "{left}", "dt": 0.21}}',
        10,
        None,
    ),
    Format(
        "SGLang's server",
        "[{date} {clock} TP0] Decode batch. #running-req: 4, #token: {samples}, token usage: 0.03, "
        "gen throughput (token/s): {any}.76, #queue-req: 0",
        unit=None,
    ),
    Format(
        "gensim's percentage",
        _LOGGING + "EPOCH 1 - PROGRESS: at {percent:.2f}% examples, 51{any} words/s, in_qsize 5, "
        "out_qsize 0",
        unit=None,
    ),
]
