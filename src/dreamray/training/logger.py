"""Metrics, to `metrics.jsonl` and to TensorBoard."""

import io
import json
import time
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from dreamray.core.job import Metrics
from dreamray.training.folder import RunFolder

_VERSION = 1
_FRAME_MILLISECONDS = 120
_CHARTS = {
    "returns": {"dream against real": ["Multiline", ["round/dream_return", "round/real_return"]]},
    "model": {"error by horizon": ["Multiline", ["model/error_.*"]]},
}


class Logger:
    """Writes in the caller's thread, so that a full disk is an ordinary error."""

    def __init__(self, folder: RunFolder, metrics_bytes: int) -> None:
        """Lines past `metrics_bytes` are from after the checkpoint, and will be written again."""
        self._lines = folder.metrics.open("ab")
        self.metrics_bytes = min(metrics_bytes, self._lines.tell())
        self._lines.truncate(self.metrics_bytes)
        folder.tensorboard.mkdir(exist_ok=True)
        self._events = RecordWriter((folder.tensorboard / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._event(file_version="brain.Event:2")
        self._event(summary=summary.custom_scalars(_CHARTS))

    def scalars(self, stage: str, round_number: int, step: int, metrics: Metrics) -> None:
        line = json.dumps({"version": _VERSION, "stage": stage, "round": round_number, "step": step, **metrics})
        self.metrics_bytes += self._lines.write(line.encode() + b"\n")
        self._lines.flush()
        for name, value in metrics.items():
            self._event(step=step, summary=summary.scalar(f"{stage}/{name}", value))

    def pictures(self, title: str, round_number: int, pictures: dict[str, np.ndarray]) -> None:
        for key, picture in pictures.items():
            self._event(step=round_number, summary=summary.image(f"{title}/{key}", picture, dataformats="HWC"))

    def videos(self, title: str, round_number: int, videos: dict[str, np.ndarray]) -> None:
        """TensorBoard's video is an image that is a GIF."""
        for key, frames in videos.items():
            (first, *later), gif = map(Image.fromarray, frames), io.BytesIO()
            first.save(gif, "gif", save_all=True, append_images=later, duration=_FRAME_MILLISECONDS, loop=0)
            image = Summary.Image(height=first.height, width=first.width, encoded_image_string=gif.getvalue())
            self._event(step=round_number, summary=Summary(value=[Summary.Value(tag=f"{title}/{key}", image=image)]))

    def close(self) -> None:
        try:
            self._lines.close()
        finally:
            self._events.close()

    def _event(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()
