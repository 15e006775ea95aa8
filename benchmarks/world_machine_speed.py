"""Our World Machine beside the reference, on its tutorial's sine task and sizes: CPU seconds on one thread.

The reference is no dependency. Install it apart: pip install world-machine==0.2.2 tqdm numba
"""

import argparse
import contextlib
import io
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import world_machine as wm

from dreamray.data.sequences import as_channels
from dreamray.models.machine.sequences import SequenceMachine
from dreamray.tools.forecaster import Forecaster, sequence_config
from dreamray.tools.sequence_fit import SequenceFit

sys.path.append(str(Path(__file__).parents[1] / "experiments"))
from world_machine_sine import TEST, TRAINING, sine_waves

BATCH, SIZE, ENCODED = 32, 32, 10
Sides = dict[str, Callable[[], object]]


def ours(training: np.ndarray, test: np.ndarray) -> tuple[Sides, int]:
    machine = SequenceMachine({"data": 1}, sequence_config("tutorial", {}))
    fit, model = SequenceFit(machine, as_channels(training), None), Forecaster(machine, [])
    sides = {
        "epoch": fit.train_epoch,
        "inference": lambda: model.predict(test[:BATCH, :-1]),
        "five_tasks": lambda: model.evaluate(test),
    }
    return sides, sum(weight.numel() for weight in machine.parameters())


class Waves(wm.data.WorldMachineDataset):
    def __init__(self, waves: np.ndarray) -> None:
        super().__init__(sensory_channels=["data"], size=len(waves))
        self._waves = torch.from_numpy(waves).unsqueeze(2)

    def get_channel_item(self, channel: str, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self._waves[index, :-1], self._waves[index, 1:]


def reference_model() -> torch.nn.Module:
    builder = wm.WorldMachineBuilder(state_size=SIZE, max_context_size=99, positional_encoder_type="alibi")
    builder.state_activation = "tanh"
    encoder, decoder = (
        wm.layers.PointwiseFeedforward(input_dim=inputs, hidden_size=2 * SIZE, output_dim=outputs)
        for inputs, outputs in ((1, ENCODED), (SIZE, 1))
    )
    builder.add_sensory_channel(channel_name="data", channel_size=ENCODED, encoder=encoder, decoder=decoder)
    for channel in ("data", "state"):
        builder.add_block(count=1, sensory_channel=channel, n_attention_head=2)
    return builder.build()


def reference(training: np.ndarray, test: np.ndarray) -> tuple[Sides, int]:
    """The tutorial's stages but for its scheduler, which crashes on current torch and costs nothing."""
    loaders = {
        name: wm.data.WorldMachineDataLoader(Waves(waves), BATCH, shuffle=True, drop_last=True)
        for name, waves in {"train": training, "val": test[:BATCH], "test": test}.items()
    }

    def criterions() -> object:
        chosen = wm.train.CriterionSet()
        chosen.add_sensory_criterion(name="mse", sensory_channel="data", criterion=torch.nn.MSELoss(), train=True)
        return chosen

    def epoch() -> float:
        """Its trainer cannot run an epoch alone, so the clock starts and stops in a stage."""
        model, stages, marks = reference_model(), wm.train.stages, []

        class Clock(stages.TrainStage):
            def pre_batch(self, model: object, mode: object, *_: object, **__: object) -> None:
                marks.append((mode, time.process_time()))

        recall = {"n_past": 5, "n_future": 5, "stride_past": 3, "stride_future": 3}
        protocol = [
            stages.StateManager(),
            stages.SensoryMasker(mask_percentage=wm.train.UniformScheduler(low_value=0, high_value=1, n_epoch=0)),
            stages.SequenceBreaker(n_segment=2, fast_forward=True),
            stages.ShortTimeRecaller(channel_sizes={"data": 1}, criterions={"data": torch.nn.MSELoss()}, **recall),
            stages.NoiseAdder(means={"data": 0.0}, stds={"data": 0.1}, mins={"data": -1}, maxs={"data": 1.0}),
            Clock(0),
        ]
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
        trainer = wm.train.Trainer(criterion_set=criterions(), stages=protocol)
        trainer(
            wm=model, dataloaders={name: loaders[name] for name in ("train", "val")}, optimizer=optimizer, n_epoch=1
        )
        began = next(number for number, (mode, _) in enumerate(marks) if mode != marks[0][0])
        ended = next(at for mode, at in marks[began:] if mode == marks[0][0])
        return ended - marks[began][1]

    model, inputs = reference_model().eval(), next(iter(loaders["val"]))["inputs"]

    @torch.no_grad()
    def inference() -> None:
        model.inference(state=torch.zeros(BATCH, 99, SIZE), sensory_data=inputs)

    sides = {
        "epoch": epoch,
        "inference": inference,
        "five_tasks": lambda: wm.evaluate.MetricsGenerator(criterions())(model, loaders["test"]),
    }
    return sides, sum(weight.numel() for weight in model.parameters())


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    own_timing = work()
    return own_timing if isinstance(own_timing, float) else time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    waves, figures = (sine_waves(TRAINING, rng), sine_waves(TEST, rng)), {}
    # The reference writes files into the current folder, and progress to both streams.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        (our_sides, our_size), (their_sides, their_size) = ours(*waves), reference(*waves)
        figures |= {"parameters": our_size, "reference_parameters": their_size}
        for name in our_sides:
            if name != "five_tasks":  # the others warm it up
                our_sides[name](), their_sides[name]()
            turns = [(seconds(our_sides[name]), seconds(their_sides[name])) for _ in range(arguments.repeats)]
            our, their = map(statistics.median, zip(*turns, strict=True))
            figures |= {
                name: round(our, 4),
                f"reference_{name}": round(their, 3),
                f"{name}_speedup": round(their / our, 1),
            }
    print(json.dumps(figures) if arguments.json else "\n".join(f"{name:<24}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
