"""Where a default run's updates stand against the arithmetic limit, which is the speed of large matrix products.

    python benchmarks/update_speed.py Hopper-v5

In a short run on one thread, every fourth call of a trainer counts its products' operations. The others are timed.
"""

import json
import sys
import tempfile
import time
from collections import Counter, defaultdict
from unittest import mock

import torch
from torch.utils.flop_counter import FlopCounterMode

import dreamray
from dreamray.agents.a2c import A2cTrainer
from dreamray.agents.actor_critic import ActorCriticTrainer
from dreamray.core.optimiser import Optimiser
from dreamray.training.fit import ModelTrainer

SHORT = ["budget.real_steps=1000", "rounds=1", "evaluation.episodes=1", "workers=0", "threads=1", "device=cpu"]


def lstm_operations(inputs, of_inputs, of_memory, *_, **__) -> int:
    return 2 * inputs[0] * inputs[1] * (of_inputs[0] * of_inputs[1] + of_memory[0] * of_memory[1])


# Torch's counter does not know the fused LSTM.
LSTM = {
    torch.ops.aten.mkldnn_rnn_layer: lstm_operations,
    torch.ops.aten.mkldnn_rnn_layer_backward: lambda *shapes, **_: 2 * lstm_operations(*shapes),
}


def limit() -> float:
    square, began = torch.ones(512, 512), time.process_time()
    for _ in range(200):
        square @ square
    return 200 * 2 * 512**3 / (time.process_time() - began)


def main() -> None:
    torch.set_num_threads(1)
    totals, in_optimiser, step = defaultdict(Counter), Counter(), Optimiser.step

    def timed_step(*arguments):
        began = time.process_time()
        step(*arguments)
        in_optimiser["seconds"] += time.process_time() - began

    def measured(update):
        def call(trainer):
            total, done, began = totals[type(trainer).__name__], trainer.done, time.process_time()
            total["calls"], in_optimiser["seconds"] = total["calls"] + 1, 0
            if total["calls"] % 4 == 2:
                with FlopCounterMode(display=False, custom_mapping=LSTM) as counter:
                    metrics = update(trainer)
                total.update(counted=trainer.done - done, operations=counter.get_total_flops())
                return metrics
            metrics = update(trainer)
            total.update(
                timed=trainer.done - done, seconds=time.process_time() - began, optimiser=in_optimiser["seconds"]
            )
            return metrics

        return call

    for kind in (ModelTrainer, ActorCriticTrainer, A2cTrainer):
        kind.update = measured(kind.update)
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Optimiser, "step", timed_step):
        dreamray.train(sys.argv[1], *SHORT, *sys.argv[2:], out=folder, report=False, quiet=True)
    most = limit()
    for name, total in totals.items():
        seconds, operations = total["seconds"] / total["timed"], total["operations"] / total["counted"]
        shares = {
            "of_the_limit": operations / seconds / most,
            "in_the_optimiser": total["optimiser"] / total["seconds"],
        }
        figures = {"ms_an_update": round(1000 * seconds, 1)} | {key: round(share, 2) for key, share in shares.items()}
        print(json.dumps({"trainer": name, "limit_gflops": round(most / 1e9)} | figures))


if __name__ == "__main__":
    main()
