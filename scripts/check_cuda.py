"""Train the full-size network on a CUDA GPU, and check its speed, false partners and score, in under nine minutes.

    python scripts/check_cuda.py OUT --events VALIDATION_EVENTS [TRAINING_OVERRIDES ...]

OUT/run is the training run, OUT/model its weights in 16 bits, and OUT/report.json the figures. With `--model`, an
existing model is checked and none is trained. The exit status is 1 if a target is missed. `--device cpu` runs the same
code with no targets but the agreement, and needs overrides that make the network small_event.
"""

import argparse
import json
import logging
import multiprocessing
import sys
import time
from pathlib import Path

import hydra
import numpy as np
import torch
from pytorch_lightning import Callback

import pairnet
from pairnet.cli.main import prepare_overrides
from pairnet.cli.train import train_model
from pairnet.config import CONF
from pairnet.event_data.truth import label_event, list_true_pairs
from pairnet.inspection import PairInspector
from pairnet.models.all_pairs_inputs import compute_hit_features
from pairnet.models.cascade import CascadeStage, DeviceNetwork, PairScorer
from pairnet.models.model_file import load_model
from pairnet.models.pair_cache import compute_probability
from pairnet.models.roles import MAIN_ROLE
from pairnet.models.torch_mlp import select_device, select_dtype

MATRIX_SIZE = {"cuda": 8192, "cpu": 256}
PRODUCT_COUNT = 500
FLOPS_PER_WEIGHT = 6  # for a pair in training: two forwards and four backwards
AGREEMENT_PAIRS = 5000
# Each target is a figure's least and greatest value.
GPU_TARGETS = {
    "fraction_of_peak": (0.5, np.inf),
    "false_partners": (0, 80),
    "mean_score": (0.925, 1),
    "max_seconds": (0, 5),
}
AGREEMENT_TARGET = {"mean_probability_error": (0, 0.005)}
KAGGLE_OVERRIDES = ["data.phases=[kaggle]", "model.sampling.without_cells=0.05", "trainer.max_steps=9000"]


def get_time(device):
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_peak_flops(device):
    size = MATRIX_SIZE[device.type]
    matrix = torch.randn(size, size, device=device, dtype=select_dtype(device, is_large=True))
    for _ in range(2):  # the first round warms up
        start = get_time(device)
        for _ in range(PRODUCT_COUNT):
            matrix @ matrix
    return PRODUCT_COUNT * 2 * size**3 / (get_time(device) - start)


class MeasureThroughput(Callback):
    """Over all but the first tenth of the steps, with mining, the smaller networks, data and checkpoints included."""

    def on_train_batch_start(self, trainer, module, *_):
        if trainer.global_step == trainer.max_steps // 10:
            self.start = get_time(module.device)

    def on_train_end(self, trainer, module):
        pair_count = (trainer.max_steps - trainer.max_steps // 10) * trainer.datamodule.batch_size
        self.pairs_per_second = pair_count / (get_time(module.device) - self.start)


def train_network(output_directory, device, overrides):
    peak_flops, throughput = measure_peak_flops(device), MeasureThroughput()
    overrides = [*KAGGLE_OVERRIDES, f"trainer.accelerator={device.type}", *overrides, f"out={output_directory / 'run'}"]
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        config = hydra.compose("train", prepare_overrides("train", overrides))
    model = load_model(train_model(config, callbacks=[throughput]))
    model.save(output_directory / "model", float16=True)
    flops = FLOPS_PER_WEIGHT * model.networks[MAIN_ROLE].weight_count * throughput.pairs_per_second
    return {"peak_tflops": peak_flops / 1e12, "tflops": flops / 1e12, "fraction_of_peak": flops / peak_flops}


def compare_precisions(model_directory, event, device):
    """The mean difference between the probabilities of true pairs in bf16 on the device and in float32 on the CPU."""
    labelled, weights = label_event(event, pairnet.load_detector()), load_model(model_directory).networks[MAIN_ROLE]
    pairs = np.random.default_rng(0).permutation(list_true_pairs(labelled), axis=1)[:, :AGREEMENT_PAIRS]
    probabilities = []
    for network in (
        DeviceNetwork(weights, device, torch.bfloat16),
        DeviceNetwork(weights, torch.device("cpu"), torch.float32),
    ):
        scorer = PairScorer(
            [CascadeStage([network])], compute_hit_features(labelled.measurements), torch.get_num_threads()
        )
        probabilities.append(compute_probability(scorer.compute_last_logits(*pairs)))
    return float(np.abs(np.subtract(*probabilities)).mean())


def measure_model(model_directory, events, device, hit_count):
    tracker, scores, seconds = pairnet.Tracker("paper", model_directory, device=str(device)), [], []
    tracker.run(events[0])  # warms up
    for event in events:
        start = get_time(device)
        result = tracker.run(event)
        seconds.append(get_time(device) - start)
        scores.append(pairnet.score_event(event.truth, result.submission))
        stages = ", ".join(f"{stage} {duration:.2f}" for stage, duration in result.seconds.items())
        print(f"event {event.id}: score {scores[-1]:.4f} in {seconds[-1]:.2f} s ({stages})", flush=True)
    inspector = PairInspector(events[0], model_directory, device=str(device))
    return {
        "threads": tracker.threads,
        "mean_score": float(np.mean(scores)),
        "max_seconds": max(seconds),
        "false_partners": float(inspector.count_false_partners(0.97, hit_count)),
        "mean_probability_error": compare_precisions(model_directory, events[0], device),
    }


def compile_kernels():
    pairnet.Tracker("paper", threads=1, device="cpu").run(pairnet.simulate(pileup=1, noise_per_module=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("overrides", nargs="*", help="for `pairnet train`, such as data.path=EVENTS")
    parser.add_argument("--events", help="Kaggle events with truth, to measure on; the default is one simulated event")
    parser.add_argument("--model", type=Path, help="check this model, and train none")
    parser.add_argument("--device", default="cuda", choices=list(MATRIX_SIZE))
    parser.add_argument("--hits", type=int, default=1000, help="of the first event, whose false partners are counted")
    options = parser.parse_intermixed_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        device = select_device(options.device)
        events = [files.read() for files in pairnet.find_events(options.events)] if options.events else []
    except pairnet.InputError as error:
        sys.exit(f"error: {error}")

    report = {"device": torch.cuda.get_device_name() if device.type == "cuda" else "cpu"}
    compilation = multiprocessing.get_context("spawn").Process(target=compile_kernels, daemon=True)  # beside training
    compilation.start()
    if options.model is None:
        report |= train_network(options.output_directory, device, options.overrides)
        print(report, flush=True)
    compilation.join()
    model_directory = options.model or options.output_directory / "model"
    report |= measure_model(model_directory, events or [pairnet.simulate(seed=1)], device, options.hits)

    targets = AGREEMENT_TARGET | (GPU_TARGETS if device.type == "cuda" else {})
    report["missed"] = [name for name, (low, high) in targets.items() if not low <= report.get(name, low) <= high]
    options.output_directory.mkdir(parents=True, exist_ok=True)
    (options.output_directory / "report.json").write_text(json.dumps(report, indent=1))
    print(json.dumps(report, indent=1))
    sys.exit(bool(report["missed"]))


if __name__ == "__main__":
    main()
